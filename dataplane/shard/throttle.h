// Reads each connection no faster than its peer type's rates, by holding it. Shard thread.
#pragma once

#include <queue>
#include <vector>

#include "dataplane/shard/connections.h"

namespace mx::dataplane {

class Throttle {
 public:
  Throttle(ShardContext& context, Connections& connections) : context_(context), connections_(connections) {}

  // A stop lifts the rates, since what waited for them would be lost.
  bool limits(const Connection& sender) const {
    return context_.rules->peer_types()[sender.peer_type].has_rate && context_.phase == Phase::kServing;
  }

  // How many of `bytes` may be read now. With none, the sender is held until there are some.
  std::size_t allow(Connection& sender, std::string_view bytes);
  // For what was read of those.
  void charge(const Connection& sender, std::uint64_t frames, std::size_t bytes);
  // For the records of a batch beyond its first, which nobody knew of when it was allowed. May hold the sender.
  void charge_records(Connection& sender, std::uint64_t records);

  // Once a turn.
  void release_due() { release_until(context_.now); }
  // The rates have changed.
  void release_all() { release_until(Instant::max()); }
  Duration patience() const { return held_.empty() ? Duration::max() : held_.top().until - context_.now; }

 private:
  // What may be read now; negative after a large batch.
  struct Bucket {
    std::uint32_t generation = 0;
    double messages = 0;
    double bytes = 0;
    Instant as_of;
  };
  struct Held {
    Instant until;
    Instant since;
    ConnectionHandle sender;
    bool operator>(const Held& other) const { return until > other.until; }
  };

  Bucket& bucket_of(const Connection& sender);
  bool hold_if_spent(Connection& sender, const Bucket& bucket);
  void release_until(Instant time);

  ShardContext& context_;
  Connections& connections_;
  std::vector<Bucket> buckets_;  // by stream, up to the highest that has had a rate
  std::priority_queue<Held, std::vector<Held>, std::greater<>> held_;
};

}  // namespace mx::dataplane
