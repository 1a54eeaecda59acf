// Takes routed frames to their recipients' queues or to other shards, and holds senders that must wait. Shard thread.
#pragma once

#include <vector>

#include "dataplane/shard/translator.h"
#include "dataplane/shard/writer.h"

namespace mx::dataplane {

// Frames that lie side by side in the input and have the same recipients form a *run*, which is copied or shared
// once. An open run points into the input and the peer table: finish it before either changes.
class Forwarder {
 public:
  Forwarder(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail);

  // The connection whose frames follow.
  void set_sender(Connection& sender) { sender_ = &sender; }

  // Admits the next frame for a peer that is not Room::kFull.
  void add_recipient(Peer& peer) {
    recipients_.push_back(&peer);
    if (peer.room != Room::kFlowing) [[unlikely]] {
      note_tight_recipient(peer);
    }
  }
  const std::vector<Peer*>& recipients() const { return recipients_; }

  // Sends one frame to the recipients added since the last. `alone` keeps it out of runs.
  void send(const Run& frame, bool alone) {
    alone |= std::exchange(has_tight_recipient_, false) || frame.is_batch || frame.block != nullptr;
    if (!alone && frame.bytes.data() == run_.bytes.data() + run_.bytes.size() &&
        std::equal(recipients_.begin(), recipients_.end(), run_recipients_.begin(), run_recipients_.end(),
                   std::equal_to())) {
      extend_run(frame.bytes.end(), 1);
      return recipients_.clear();
    }
    start_run(frame, alone);
  }

  // Whether a frame that directly follows the last one sent, and has the same recipients, may join it.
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

  // A message was meant for the peer and found it full. Its shard is told at the end of the turn.
  void note_drop(Peer& peer);
  void tell_drops();

  void deliver(const Run& run, std::span<const Recipient> recipients);
  void on_credit(unsigned shard);

 private:
  void note_tight_recipient(Peer& peer);
  void start_run(const Run& frame, bool alone);
  void copy_run();
  void dispatch(const Run& run, unsigned shard, std::span<const Recipient> recipients);
  void dispatch_by_shard(const Run& run);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Mailboxes& mail_;
  Translator translator_;

  Connection* sender_ = nullptr;
  std::vector<Peer*> recipients_;
  bool has_tight_recipient_ = false;
  Run run_;
  std::vector<Peer*> run_recipients_;
  Instant next_sample_;

  std::vector<std::vector<Recipient>> recipients_by_shard_;
  std::vector<unsigned> addressed_shards_;
  std::vector<std::vector<ConnectionHandle>> held_for_credit_;  // by shard
  std::vector<ConnectionHandle> yielded_;
  std::vector<std::uint64_t> peers_with_untold_drops_;
};

}  // namespace mx::dataplane
