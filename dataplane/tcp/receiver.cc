// Puts a connection's incoming bytes in order. The stack's thread.
#include "dataplane/tcp/receiver.h"

#include <algorithm>

namespace mx::tcp {

Receiver::Result Receiver::accept(Position start, std::string_view payload, bool fin, bool reading) {
  const Position end = start + std::ssize(payload);
  // A FIN needs no room. One that contradicts bytes or a FIN already seen is ignored.
  if (fin && fin_at_ < 0 && end >= next_ && end <= edge_ &&
      std::none_of(out_of_order_.begin(), out_of_order_.end(), [end](Range range) { return range.end > end; })) {
    fin_at_ = end;
  }
  if (payload.empty()) {
    return {ended() ? Arrival::kInOrder : Arrival::kOutOfOrder, {}};
  }

  const Range fresh{std::max(start, next_), std::min(end, fin_at_ < 0 ? edge_ : fin_at_)};
  if (start < next_) {
    note_duplicate({start, std::min(end, next_)});
  }
  if (fresh.size() <= 0) {
    return {Arrival::kOutsideWindow, {}};
  }
  payload = payload.substr(static_cast<std::size_t>(fresh.start - start), static_cast<std::size_t>(fresh.size()));
  if (fresh.start > next_) {
    return {add_out_of_order(fresh.start, payload), {}};
  }

  Result result;
  if (reading && !has_unread()) {
    result.deliver_now = payload;
    read_ = next_ = fresh.end;
  } else {
    buffer_.release_before(read_);
    next_ += buffer_.write(next_, payload);
  }
  if (next_ < fresh.end) {
    result.arrival = Arrival::kNoBuffer;
  } else if (!out_of_order_.empty()) {
    result.arrival = Arrival::kFilledGap;
  }
  if (!out_of_order_.empty()) {
    join_out_of_order();
  }
  return result;
}

Receiver::Arrival Receiver::add_out_of_order(Position start, std::string_view payload) {
  Range added{start, start + std::ssize(payload)};
  const auto touches = [&added](Range range) { return range.start <= added.end && added.start <= range.end; };
  if (out_of_order_.size() >= kMaxOutOfOrderRanges &&
      std::none_of(out_of_order_.begin(), out_of_order_.end(), touches)) {
    return Arrival::kNoBuffer;
  }
  buffer_.release_before(read_);
  added.end = start + buffer_.write(start, payload);
  if (added.size() == 0) {
    return Arrival::kNoBuffer;
  }
  Range merged = added;
  for (const Range range : out_of_order_) {
    if (touches(range)) {
      merged = {std::min(merged.start, range.start), std::max(merged.end, range.end)};
    }
    if (range.start <= added.start && added.end <= range.end) {
      note_duplicate(added);
    }
  }
  std::erase_if(out_of_order_, touches);
  out_of_order_.insert(out_of_order_.begin(), merged);
  return Arrival::kOutOfOrder;
}

void Receiver::join_out_of_order() {
  // These ranges never touch each other, so joining one cannot bring another within reach.
  const Position reached = next_;
  for (const Range range : out_of_order_) {
    if (range.start <= reached) {
      next_ = std::max(next_, range.end);
    }
  }
  std::erase_if(out_of_order_, [reached](Range range) { return range.start <= reached; });
  consume(0);
}

void Receiver::consume(std::size_t bytes) {
  read_ += static_cast<std::int64_t>(bytes);
  if (!has_unread() && out_of_order_.empty()) {
    buffer_.clear();
  }
  buffer_.release_before(read_);
}

void Receiver::discard() {
  out_of_order_.clear();
  read_ = next_;
  buffer_.clear();
}

// A buffer that shrinks takes back nothing that it has offered (RFC 9293 3.8.6).
std::int64_t Receiver::window(unsigned shift) const {
  return std::clamp<std::int64_t>((std::max(read_ + capacity_.bytes(), edge_) - next_) >> shift, 0, 0xffff) << shift;
}

std::uint16_t Receiver::advertise(unsigned shift) {
  const std::int64_t bytes = window(shift);
  edge_ = std::max(edge_, next_ + bytes);
  return static_cast<std::uint16_t>(bytes >> shift);
}

bool Receiver::window_update_due(unsigned shift) const {
  const std::int64_t largest = std::min(capacity_.bytes(), std::int64_t{0xffff} << shift);
  return fin_at_ < 0 && next_ + window(shift) - edge_ >= largest / 2;
}

std::size_t Receiver::take_sacks(std::span<Range> blocks) {
  std::size_t count = 0;
  if (duplicate_) {
    blocks[count++] = *duplicate_;
    duplicate_.reset();
  }
  for (auto range = out_of_order_.begin(); range != out_of_order_.end() && count < blocks.size(); ++range) {
    blocks[count++] = *range;
  }
  return count;
}

}  // namespace mx::tcp
