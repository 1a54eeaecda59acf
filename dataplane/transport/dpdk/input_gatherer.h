// Collects the pieces of input that one poll brings for each stream, and delivers each stream's in one. Shard thread.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "dataplane/transport/transport.h"

namespace mx::dataplane::dpdk {

// Pieces that lie in packets are noted, and copied into the stream's input space only when there are several. Those
// from the stack's own buffers must be copied at once, into the one buffer that there is. Whichever stream had that
// buffer is then delivered early.
class InputGatherer {
 public:
  using Space = std::function<std::span<char>(StreamId stream)>;
  // It may call discard(), for any stream.
  using Deliver = std::function<void(StreamId stream, std::string_view bytes)>;

  // No stream may gather more than `capacity_bytes`.
  InputGatherer(std::size_t capacity_bytes, Space space, Deliver deliver);

  // Both return how much the stream has gathered. Lasting bytes must stay where they are until deliver_all().
  std::size_t add_lasting(StreamId stream, std::string_view bytes);
  std::size_t add_copy(StreamId stream, std::string_view bytes);
  // Before add_copy(): delivers any other stream that has the buffer.
  void make_room_for(StreamId stream);

  void deliver(StreamId stream);
  void deliver_all();
  void discard(StreamId stream);

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Piece {
    std::string_view bytes;
    std::uint32_t next = kNone;
  };

  struct Gathered {
    std::uint32_t bytes = 0;  // in the buffer, and then in the pieces
    std::uint32_t first = kNone;
    std::uint32_t last = kNone;
  };

  Gathered& grow(StreamId stream, std::size_t bytes);
  // Returns their size.
  std::size_t move_pieces(StreamId stream, char* to);
  void move_pieces_to_buffer(StreamId stream);

  const std::size_t capacity_bytes_;
  const Space space_;
  const Deliver deliver_;
  std::vector<Gathered> streams_;
  std::vector<StreamId> waiting_;
  std::vector<Piece> pieces_;

  const std::unique_ptr<char[]> buffer_;
  std::size_t buffered_bytes_ = 0;
  StreamId buffered_stream_ = kNone;
};

}  // namespace mx::dataplane::dpdk
