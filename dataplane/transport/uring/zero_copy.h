// Chooses the sends that go by SEND_ZC, and keeps their blocks until the kernel is done with them. Shard thread.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane {

// One shard's. Any thread may read them.
struct alignas(64) ZeroCopyCounters {
  // Large sends, by what became of them.
  Counter not_copied;
  Counter copied;
  Counter refused;
  Counter over_limit;

  Counter not_copied_bytes;
  Counter kept_bytes;
};

// With these bounds at 0, every send is a plain one.
struct ZeroCopyOptions {
  // The pages that sends in flight cover, which is what the kernel counts against RLIMIT_MEMLOCK.
  std::size_t max_locked_bytes = 0;
  // The whole blocks that they lie in. A closed socket can hold them for minutes, out of the reach of shedding.
  std::size_t max_kept_bytes = 0;
  std::shared_ptr<ZeroCopyCounters> counters = std::make_shared<ZeroCopyCounters>();
};

// A stream's first large send is a trial. If the kernel reports that it copied after all, as it does for a peer on the
// same host, the stream gets plain sends, which are cheaper than that. The kernel also copies while a packet capture
// runs, so there is another trial a minute later.
class ZeroCopySends {
 public:
  using Ticket = std::uint32_t;

  // Below this, pinning pages and the second completion cost more than the copy.
  static constexpr std::size_t kFromBytes = 32 * 1024;

  ZeroCopySends(BlockPool& pool, ZeroCopyOptions options) : pool_(pool), options_(std::move(options)) {}
  ZeroCopySends(const ZeroCopySends&) = delete;
  ~ZeroCopySends();

  // Nothing means a plain send.
  std::optional<Ticket> begin(const Send& send, Instant now);
  // The request's two completions. The first returns whether it was refused, so that a plain send must take its place.
  bool on_result(Ticket ticket, int result, bool notification_follows, Instant now);
  void on_notification(Ticket ticket, bool copied);

  const Send& send_of(Ticket ticket) const { return *flights_[ticket].send; }
  std::size_t kept_bytes(StreamId stream) const {
    return stream < streams_.size() ? streams_[stream].load.kept_bytes : 0;
  }
  void on_close(StreamId stream);

 private:
  struct Load {
    std::size_t locked_bytes = 0;
    std::size_t kept_bytes = 0;

    Load operator+(Load other) const { return {locked_bytes + other.locked_bytes, kept_bytes + other.kept_bytes}; }
    Load operator-(Load other) const { return {locked_bytes - other.locked_bytes, kept_bytes - other.kept_bytes}; }
  };

  struct Stream {
    Load load;
    Instant rests_until;
    bool passed_trial = false;
  };

  struct Flight {
    const Send* send = nullptr;      // until its result
    std::optional<StreamId> stream;  // until that is closed
    std::vector<Block*> blocks;
    Load load;
    Instant began;
    bool began_alone = false;  // its stream had no other
    std::size_t taken_bytes = 0;
    std::optional<bool> copied;  // from the notification
  };

  static Load load_of(const Send& send);
  // Whether that is within one `share`th of the bounds.
  bool fits(Load load, std::size_t share = 1) const;
  void finish(Ticket ticket);

  BlockPool& pool_;
  const ZeroCopyOptions options_;
  ZeroCopyCounters& counters_ = *options_.counters;
  Load load_;
  Instant rests_until_;
  std::vector<Stream> streams_;
  std::vector<Flight> flights_;  // by ticket
  std::vector<Ticket> free_tickets_;
};

}  // namespace mx::dataplane
