// Chooses the sends that go by SEND_ZC, and keeps their blocks until the kernel is done with them. Shard thread.
#pragma once

#include <optional>
#include <vector>

#include "dataplane/transport/transport.h"

namespace mx::dataplane {

// A stream's first large send is a trial. If the kernel reports that it copied after all, as it does for a peer on the
// same host, the stream gets plain sends from then on, which are cheaper than that.
class ZeroCopySends {
 public:
  using Ticket = std::uint32_t;

  // Below this, pinning pages and the second completion cost more than the copy.
  static constexpr std::size_t kFromBytes = 32 * 1024;

  // A closed socket can hold its pages for minutes, out of the reach of shedding. Hence the bound.
  ZeroCopySends(BlockPool& pool, std::size_t max_kept_bytes) : pool_(pool), max_kept_bytes_(max_kept_bytes) {}
  ZeroCopySends(const ZeroCopySends&) = delete;
  ~ZeroCopySends();

  // Nothing means a plain send.
  std::optional<Ticket> begin(const Send& send, Instant now);
  // The request's two completions. The first returns whether it was refused, so that a plain send must take its place.
  bool on_result(Ticket ticket, int result, bool notification_follows, Instant now);
  void on_notification(Ticket ticket, bool copied);

  const Send& send_of(Ticket ticket) const { return *flights_[ticket].send; }
  std::size_t kept_bytes(StreamId stream) const { return stream < streams_.size() ? streams_[stream].kept_bytes : 0; }
  void on_close(StreamId stream);

 private:
  enum class Verdict : std::uint8_t { kUntried, kWorks, kCopies };

  struct Stream {
    std::uint32_t kept_bytes = 0;
    Verdict verdict = Verdict::kUntried;
  };

  struct Flight {
    const Send* send = nullptr;      // until its result
    std::optional<StreamId> stream;  // until that is closed
    std::vector<Block*> blocks;
    std::size_t bytes = 0;  // that those take
    bool sent_any = false;
    std::optional<bool> copied;  // from the notification
  };

  void finish(Ticket ticket);

  BlockPool& pool_;
  const std::size_t max_kept_bytes_;
  std::size_t kept_bytes_ = 0;
  Instant rests_until_;
  std::vector<Stream> streams_;
  std::vector<Flight> flights_;  // by ticket
  std::vector<Ticket> free_tickets_;
};

}  // namespace mx::dataplane
