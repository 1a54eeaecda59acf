#include "dataplane/transport/uring/zero_copy.h"

#include <unistd.h>

#include <cerrno>
#include <mutex>

#include "proto/invariant.h"

namespace mx::dataplane {
namespace {

constexpr auto kRestAfterCopy = std::chrono::minutes(1);
constexpr auto kRestAfterShortage = std::chrono::seconds(1);

}  // namespace

// The kernel may go on sending from these blocks, even after the process has ended. So they are never used again.
ZeroCopySends::~ZeroCopySends() {
  static std::mutex mutex;
  static auto& abandoned = *new std::vector<Block*>;
  const std::lock_guard lock(mutex);
  for (const Flight& flight : flights_) abandoned.insert(abandoned.end(), flight.blocks.begin(), flight.blocks.end());
}

// The kernel charges for all that is offered, however little the socket takes, and for two pages more.
ZeroCopySends::Load ZeroCopySends::load_of(const Send& send) {
  static const std::size_t page_bytes = getpagesize();
  Load load{.locked_bytes = (send.bytes / page_bytes + 2) * page_bytes};
  const Block* previous = nullptr;
  for (const Block* const block : send.blocks) {
    if (std::exchange(previous, block) != block) load.kept_bytes += block->capacity;
  }
  return load;
}

bool ZeroCopySends::fits(Load load, std::size_t share) const {
  return load.locked_bytes <= options_.max_locked_bytes / share && load.kept_bytes <= options_.max_kept_bytes / share;
}

std::optional<ZeroCopySends::Ticket> ZeroCopySends::begin(const Send& send, Instant now) {
  if (send.bytes < kFromBytes || send.blocks.empty() || now < rests_until_) return std::nullopt;
  if (send.stream >= streams_.size()) streams_.resize(send.stream + 1);
  Stream& stream = streams_[send.stream];
  if (now < stream.rests_until || send.bytes / send.parts.size() < kFromBytes / 4) return std::nullopt;
  if (!stream.passed_trial && stream.load.kept_bytes > 0) return std::nullopt;
  const Load load = load_of(send);
  // One stream that stalls must leave some for the others.
  if (!fits(stream.load, 4) || !fits(load_ + load)) {
    counters_.over_limit.add();
    return std::nullopt;
  }

  if (free_tickets_.empty()) {
    free_tickets_.push_back(flights_.size());
    flights_.emplace_back();
  }
  const Ticket ticket = free_tickets_.back();
  free_tickets_.pop_back();
  Flight& flight = flights_[ticket];
  flight.send = &send;
  flight.stream = send.stream;
  flight.load = load;
  flight.began = now;
  flight.began_alone = stream.load.kept_bytes == 0;
  flight.copied.reset();
  for (Block* const block : send.blocks) flight.blocks.push_back(block->share());
  stream.load = stream.load + load;
  load_ = load_ + load;
  counters_.kept_bytes.set(load_.kept_bytes);
  return ticket;
}

bool ZeroCopySends::on_result(Ticket ticket, int result, bool notification_follows, Instant now) {
  Flight& flight = flights_[ticket];
  MX_INVARIANT(flight.send != nullptr && flight.stream);
  flight.send = nullptr;
  flight.taken_bytes = std::max(result, 0);
  if (result == -EINVAL) {  // Linux 6.1 learnt to report a copy only in its updates
    rests_until_ = Instant::max();
    counters_.refused.add();
  } else if (result == -ENOMEM || result == -ENOBUFS) {  // RLIMIT_MEMLOCK, which the user's other programs use too
    rests_until_ = std::max(rests_until_, now + kRestAfterShortage);
    counters_.refused.add();
  } else if (result == -EOPNOTSUPP) {
    streams_[*flight.stream].rests_until = Instant::max();
    counters_.refused.add();
  }
  if (!notification_follows || flight.copied) finish(ticket);
  return result < 0 && result != -EAGAIN;
}

void ZeroCopySends::on_notification(Ticket ticket, bool copied) {
  MX_INVARIANT(!flights_[ticket].copied);
  flights_[ticket].copied = copied;
  if (flights_[ticket].send == nullptr) finish(ticket);
}

void ZeroCopySends::finish(Ticket ticket) {
  Flight& flight = flights_[ticket];
  MX_INVARIANT(!flight.blocks.empty());
  // The kernel also says "copied" of a send that took nothing.
  const bool has_verdict = flight.taken_bytes > 0 && flight.copied.has_value();
  const bool was_copied = flight.copied.value_or(true);
  // Newer kernels say so too of one that went whole into the last packet of the one before. A new trial will tell.
  const bool was_surely_copied = has_verdict && was_copied && flight.began_alone;
  if (was_surely_copied) counters_.copied.add();
  if (has_verdict && !was_copied) {
    counters_.not_copied.add();
    counters_.not_copied_bytes.add(flight.taken_bytes);
  }
  if (flight.stream) {
    Stream& stream = streams_[*std::exchange(flight.stream, std::nullopt)];
    stream.load = stream.load - flight.load;
    if (has_verdict) stream.passed_trial = !was_copied;
    if (was_surely_copied) stream.rests_until = std::max(stream.rests_until, flight.began + kRestAfterCopy);
  }
  load_ = load_ - flight.load;
  counters_.kept_bytes.set(load_.kept_bytes);
  for (Block* const block : flight.blocks) pool_.release(block);
  flight.blocks.clear();
  free_tickets_.push_back(ticket);
}

void ZeroCopySends::on_close(StreamId stream) {
  if (stream >= streams_.size() || std::exchange(streams_[stream], {}).load.kept_bytes == 0) return;
  for (Flight& flight : flights_) {
    if (flight.stream == stream) flight.stream.reset();
  }
}

}  // namespace mx::dataplane
