#include "dataplane/transport/uring/zero_copy.h"

#include <cerrno>
#include <mutex>

#include "proto/invariant.h"

namespace mx::dataplane {

// The kernel may go on sending from these blocks, even after the process has ended. So they are never used again.
ZeroCopySends::~ZeroCopySends() {
  static std::mutex mutex;
  static auto& abandoned = *new std::vector<Block*>;
  const std::lock_guard lock(mutex);
  for (const Flight& flight : flights_) abandoned.insert(abandoned.end(), flight.blocks.begin(), flight.blocks.end());
}

std::optional<ZeroCopySends::Ticket> ZeroCopySends::begin(const Send& send, Instant now) {
  if (send.bytes < kFromBytes || send.blocks.empty() || now < rests_until_) return std::nullopt;
  if (send.stream >= streams_.size()) streams_.resize(send.stream + 1);
  Stream& stream = streams_[send.stream];
  if (stream.verdict == Verdict::kCopies || send.bytes / send.parts.size() < kFromBytes / 4) return std::nullopt;
  // One stream that stalls must leave some for the others.
  if (stream.kept_bytes > (stream.verdict == Verdict::kWorks ? max_kept_bytes_ / 4 : 0)) return std::nullopt;
  std::size_t bytes = 0;
  for (const Block* const block : send.blocks) bytes += block->capacity;
  if (kept_bytes_ + bytes > max_kept_bytes_) return std::nullopt;

  if (free_tickets_.empty()) {
    free_tickets_.push_back(flights_.size());
    flights_.emplace_back();
  }
  const Ticket ticket = free_tickets_.back();
  free_tickets_.pop_back();
  Flight& flight = flights_[ticket];
  flight.send = &send;
  flight.stream = send.stream;
  flight.bytes = bytes;
  flight.copied.reset();
  for (Block* const block : send.blocks) flight.blocks.push_back(block->share());
  kept_bytes_ += bytes;
  stream.kept_bytes += bytes;
  return ticket;
}

bool ZeroCopySends::on_result(Ticket ticket, int result, bool notification_follows, Instant now) {
  Flight& flight = flights_[ticket];
  MX_INVARIANT(flight.send != nullptr && flight.stream);
  flight.send = nullptr;
  flight.sent_any = result > 0;
  if (result == -EINVAL) rests_until_ = Instant::max();  // Linux before 6.2 may not know how to report a copy
  if (result == -ENOMEM || result == -ENOBUFS) {         // RLIMIT_MEMLOCK
    rests_until_ = std::max(rests_until_, now + std::chrono::seconds(1));
  }
  if (result == -EOPNOTSUPP) streams_[*flight.stream].verdict = Verdict::kCopies;
  if (!notification_follows || flight.copied) finish(ticket);
  return result < 0 && result != -EAGAIN;
}

void ZeroCopySends::on_notification(Ticket ticket, bool copied) {
  flights_[ticket].copied = copied;
  if (flights_[ticket].send == nullptr) finish(ticket);
}

void ZeroCopySends::finish(Ticket ticket) {
  Flight& flight = flights_[ticket];
  MX_INVARIANT(!flight.blocks.empty());
  if (flight.stream) {
    Stream& stream = streams_[*std::exchange(flight.stream, std::nullopt)];
    stream.kept_bytes -= flight.bytes;
    // The kernel also says "copied" of a send that took nothing.
    if (flight.sent_any && flight.copied && stream.verdict != Verdict::kCopies) {
      stream.verdict = *flight.copied ? Verdict::kCopies : Verdict::kWorks;
    }
  }
  kept_bytes_ -= flight.bytes;
  for (Block* const block : flight.blocks) pool_.release(block);
  flight.blocks.clear();
  free_tickets_.push_back(ticket);
}

void ZeroCopySends::on_close(StreamId stream) {
  if (stream >= streams_.size() || std::exchange(streams_[stream], {}).kept_bytes == 0) return;
  for (Flight& flight : flights_) {
    if (flight.stream == stream) flight.stream.reset();
  }
}

}  // namespace mx::dataplane
