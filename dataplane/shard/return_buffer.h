// For a broker's first seconds, keeps what is sent by producers that have come back to it and have no other broker,
// and replays that to each consumer as it comes back too. Shard thread.
//
// Such a message is routed as usual, except that a rule which finds nobody stays open. A newcomer gets what the ALL
// rules would have given it, and closes the open rules that it suits. What is open in the end is dropped and reported.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>

#include "dataplane/shard/forwarder.h"

namespace mx::dataplane {

class ReturnBuffer {
 public:
  static constexpr Duration kWindow = std::chrono::milliseconds(3500);  // just over a client's longest pause
  static constexpr std::int64_t kMostBytes = 64 << 20;                  // on all shards together

  ReturnBuffer(ShardContext& context, Connections& connections, Mailboxes& mail, Losses& losses, Forwarder& forwarder,
               RecordBuffer& recording);
  ~ReturnBuffer() { release_memory(); }

  // Whether its messages must pass the next two calls.
  bool concerns(const Connection& sender) const { return sender.returns && stage_ == Stage::kOpen; }
  // Holds the sender while a newcomer has not had what was kept of it, or no more can be kept.
  bool holds(Connection& sender);
  // Returns what is to be done with the message now.
  const Decision& keep(const Connection& sender, const Run& frame, const proto::Envelope& message,
                       const MessageType& type, const Decision& decision);

  void note_newcomer(const Peer& peer);
  // A turn's share of the replays, or of the end. Returns whether it had work.
  bool advance() { return stage_ != Stage::kOver && work(); }
  // All that is left at once, for a stop.
  void finish();

 private:
  enum class Stage : std::uint8_t { kOpen, kReporting, kOver };

  struct Kept {
    std::string_view frame;
    const MessageType* type;
    Instant routed_at;
    std::uint64_t open_rules;  // a bit for each; for a message with `to`, 1
    std::uint32_t from;        // its sender's peer type
    proto::Dialect dialect;
    DropReason reason;
  };

  struct Replay {
    std::uint64_t id;
    ConnectionHandle connection;
    PeerTypeIndex type;
    bool is_first_visit;  // or else it may have had some of the messages
    std::size_t end;      // what was kept later was routed with it there
    std::size_t next = 0;
    std::size_t patterns_tried = 0;
    Instant moved_at;
  };

  bool work();
  // A turn's share. Returns whether it is finished.
  bool replay(Replay& replay);
  // Returns whether it got on.
  bool report_open_rules();
  void give(const Kept& kept, const proto::Envelope& message, Peer& peer);
  void drop(const Kept& kept, const proto::Envelope& message, const Drop& drop);
  bool must_wait(const Replay& replay) const;
  std::string_view store(std::string_view frame);
  void release_memory();

  ShardContext& context_;
  Connections& connections_;
  Mailboxes& mail_;
  Losses& losses_;
  Forwarder& forwarder_;
  RecordBuffer& recording_;
  const Instant ends_at_ = context_.now + kWindow;
  const std::int64_t most_bytes_;

  Stage stage_ = Stage::kOpen;
  std::deque<Kept> kept_;
  std::vector<Block*> blocks_;
  std::int64_t bytes_ = 0;
  std::vector<std::shared_ptr<const RulesTable>> rules_;  // that `kept_` points into
  TypeSet wanted_types_;                                  // of peers
  absl::flat_hash_set<std::uint64_t> wanted_ids_;
  absl::flat_hash_set<std::uint64_t> visitors_;
  // By the peer that sent it, and the peer type that it is for: kAllPeerTypes for one with `to`.
  absl::flat_hash_map<std::pair<std::uint64_t, PeerTypeIndex>, std::size_t> first_kept_;
  std::deque<Replay> replays_;  // the oldest first
  std::vector<ConnectionHandle> held_;
  Decision decision_;
};

}  // namespace mx::dataplane
