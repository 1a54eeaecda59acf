// Gives this shard's peers the retained values that their welcome or a new filter calls for, a slice at a time and at
// their own pace. Shard thread.
//
// A value is owed only if it was routed before the change that lets the peer have it. One routed after that change has
// gone to the peer by itself. So each comes once, and since a value is stored before it is queued anywhere, a snapshot
// never gives an older one behind a newer.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <list>

#include "dataplane/shard/record_buffer.h"
#include "dataplane/shard/writer.h"

namespace mx::dataplane {

// What the rules mean for peers of that type.
multiplexer::Freshness freshness_for(const RulesTable& rules, PeerTypeIndex peer_type);

class Snapshots {
 public:
  Snapshots(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail, RecordBuffer& recording)
      : context_(context), connections_(connections), writer_(writer), mail_(mail), recording_(recording) {}
  Snapshots(const Snapshots&) = delete;
  ~Snapshots();

  // Its welcome has settled; it was admitted by `change`.
  void note_newcomer(Connection& connection, ChangeNumber change);
  // The change in hand is about to give it this routing and these filters.
  void note_update(const Peer& peer, const PeerDescription& next);
  // Its STATUS has been queued.
  void note_answer(Connection& connection);
  void note_reload(Connection& connection);
  void on_answer(unsigned from, std::uint64_t call) { answered_[from] = call; }

  // A turn's share. Returns whether it had work.
  bool advance() { return (!jobs_.empty() || trims_) && work(); }
  void on_tick() { trims_ = context_.shard == 0 && !context_.retained.empty(); }
  // Whether one has waited for memory since the last call.
  bool take_starved() { return std::exchange(is_starved_, false); }

 private:
  // What an ALL rule gives a peer, from `change` on.
  struct Setting {
    ChangeNumber change = 0;
    bool takes_any = false;
    std::shared_ptr<const KeyFilters> filters;
  };

  struct Job {
    ConnectionHandle connection;
    // The peer has had all that the first calls for. A pass over the values settles the next `in_pass`.
    std::deque<Setting> settings;
    std::size_t in_pass = 0;
    std::optional<Setting> unanswered;  // its STATUS is not queued yet

    TypeIndex type = 0;
    RetainedType* values = nullptr;  // while `cursor` is open
    RetainedType::Cursor cursor;
    std::size_t settings_passed = 0;  // by the value at the cursor, from the last one back
    std::size_t patterns_tried = 0;

    std::uint64_t next_at_sent_bytes = 0;  // its last slice has been written by then
    std::uint64_t awaited_call = 0;
  };

  struct Piece {
    std::size_t end;  // in `slice_`
    Instant stored_at;
  };

  bool work();
  Job& job_of(const Connection& connection);
  Setting setting_of(const PeerDescription& peer, ChangeNumber change) const;
  void close_cursor(Job& job);
  // Each returns whether it got on.
  bool step(Job& job, Connection& connection, MatchAllowance& allowance);
  bool finish(Job& job, Connection& connection);
  bool open_next_type(Job& job, const Connection& connection);
  void send_slice(Job& job, Connection& connection, MatchAllowance& allowance);
  // Nothing when the allowance ran out first.
  static std::optional<bool> is_owed(Job& job, std::uint32_t type, const RetainedValue& value,
                                     MatchAllowance& allowance);
  void give(Connection& connection, const MessageType& type, std::string_view body, Instant stored_at);
  void tell(Connection& connection, bool ends_snapshot);

  ShardContext& context_;
  Connections& connections_;
  Writer& writer_;
  Mailboxes& mail_;
  RecordBuffer& recording_;

  std::list<Job> jobs_;  // the next to get time first
  absl::flat_hash_map<std::uint64_t, Job*> by_connection_;
  std::string slice_;  // bodies, copied out under the lock
  std::vector<Piece> pieces_;
  std::uint64_t last_call_ = 0;
  std::vector<std::uint64_t> answered_ = std::vector<std::uint64_t>(context_.settings.shards);
  bool trims_ = false;
  bool is_starved_ = false;
};

}  // namespace mx::dataplane
