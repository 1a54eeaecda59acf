// The receiving half of a connection: reassembly, the window and what SACK reports. The stack's thread.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "dataplane/tcp/buffer_size.h"
#include "dataplane/tcp/stream_buffer.h"
#include "dataplane/tcp/types.h"

namespace mx::tcp {

class Receiver {
 public:
  // Stretches kept beyond gaps. A segment that would add one more is dropped.
  static constexpr std::size_t kMaxOutOfOrderRanges = 128;

  enum class Arrival : std::uint8_t { kInOrder, kFilledGap, kOutOfOrder, kOutsideWindow, kNoBuffer };

  struct Result {
    Arrival arrival = Arrival::kInOrder;
    // Bytes that were not stored, because the application can have them straight from the packet.
    std::string_view deliver_now;
  };

  Receiver(PagePool& pool, std::int64_t capacity_bytes) : buffer_(pool), capacity_(capacity_bytes) {}

  // `reading` says whether the application takes bytes now.
  Result accept(Position start, std::string_view payload, bool fin, bool reading);
  // Has the next ACK say that these bytes came twice (RFC 2883).
  void note_duplicate(Range range) { duplicate_ = range; }

  // RCV.NXT.
  Position next() const { return next_ + (ended() ? 1 : 0); }
  // The furthest that the window ever reached. Bytes up to here are accepted (RFC 7323 2.4).
  Position edge() const { return edge_; }
  // The FIN and all before it have arrived.
  bool ended() const { return next_ == fin_at_; }

  bool has_unread() const { return read_ < next_; }
  std::string_view unread_piece() const { return buffer_.piece({read_, next_}); }
  void consume(std::size_t bytes);
  // Lets go of all that is stored.
  void discard();

  // Fits the window to the rate at which the application reads.
  void resize(Duration round_trip, std::int64_t least_bytes, std::int64_t most_bytes, Time now) {
    capacity_.on_progress(read_, round_trip, least_bytes, most_bytes, now);
  }
  // The window field for a segment that is about to be sent.
  std::uint16_t advertise(unsigned shift);
  // Whether reading made enough room to be worth a segment of its own (RFC 9293 3.8.6.2.2).
  bool window_update_due(unsigned shift) const;

  std::size_t page_bytes() const { return buffer_.page_bytes(); }
  std::size_t heap_bytes() const { return out_of_order_.capacity() * sizeof(Range); }

  bool has_sacks() const { return !out_of_order_.empty() || duplicate_; }
  // Fills in the blocks for an ACK and returns their number.
  std::size_t take_sacks(std::span<Range> blocks);

 private:
  std::int64_t window(unsigned shift) const;
  Arrival add_out_of_order(Position start, std::string_view payload);
  void join_out_of_order();

  StreamBuffer buffer_;
  BufferSize capacity_;
  // The application has all before `read_`; all before `next_` has arrived.
  Position read_ = 1;
  Position next_ = 1;
  Position edge_ = 1;
  Position fin_at_ = -1;
  // Disjoint, the most recently changed first, which is the order of RFC 2018 4.
  std::vector<Range> out_of_order_;
  std::optional<Range> duplicate_;
};

}  // namespace mx::tcp
