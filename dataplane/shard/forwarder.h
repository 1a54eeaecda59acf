// Carries out the router's decisions: takes frames to their recipients' queues or to other shards, and holds senders
// that must wait. Shard thread.
#pragma once

#include <vector>

#include "dataplane/shard/record_buffer.h"
#include "dataplane/shard/translator.h"

namespace mx::dataplane {

// Frames that lie side by side in the input and have the same recipients form a *run*, which is copied or shared
// once. An open run points into the input and the peer table: finish it before either changes.
class Forwarder {
 public:
  Forwarder(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail, Losses& losses,
            RecordBuffer& recording);

  // The connection whose frames follow.
  void set_sender(Connection& sender) { sender_ = &sender; }

  // `frame` is a run of one, and `message` was read from it. Returns whether a following frame that the router would
  // treat alike may join it with extend_run().
  bool forward(const Run& frame, const proto::Envelope& message, const Decision& decision);

  bool has_open_run() const { return !run_recipients_.empty(); }
  void extend_run(const char* new_end, std::uint32_t more_frames) {
    run_.bytes = {run_.bytes.data(), new_end};
    run_.frames += more_frames;
  }
  void finish_run();

  // Holds the sender until the next turn if this one has already been long: for after work that may have been slow.
  void yield_if_turn_is_long();
  // Returns whether any connection had yielded.
  bool start_turn();

  // A run from another shard.
  void deliver(const Run& run, std::span<const Recipient> recipients);
  void on_credit(unsigned shard);

 private:
  bool continues_run(const Run& frame, Handling handling, const Decision& decision) const;
  void start_run(const Run& frame, Handling handling, const Decision& decision);
  void account(const proto::Envelope& message, const Decision& decision);
  void report(const Run& frame, const proto::Envelope& message, const Report& report);
  void retain(std::string_view frames);
  Block* choose_block();
  void deliver_here(const Run& run, Connection& connection);
  void deliver_translated(const Run& run, Connection& connection);
  void release_translations();
  void post_to_other_shards();
  void hold_if_over_credit(unsigned shard);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Mailboxes& mail_;
  Losses& losses_;
  RecordBuffer& recording_;
  Translator translator_{context_, losses_};

  Connection* sender_ = nullptr;
  Run run_;
  Freshness run_freshness_;
  std::vector<Peer*> run_recipients_;
  Instant next_sample_;
  std::array<Run, 2> translations_;  // of the run in hand, by dialect, each made for the first peer that needs it

  std::vector<std::vector<Recipient>> recipients_by_shard_;
  std::vector<unsigned> addressed_shards_;
  std::vector<std::vector<ConnectionHandle>> held_for_credit_;  // by shard
  std::vector<ConnectionHandle> yielded_;
};

}  // namespace mx::dataplane
