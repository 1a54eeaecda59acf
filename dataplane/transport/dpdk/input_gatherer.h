// Collects the pieces of input that one poll brings for a stream, and delivers them in one. Shard thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "dataplane/transport/transport.h"

namespace mx::dataplane::dpdk {

// It works for one stream at a time. A lone piece is delivered from its packet, and several from the stream's input
// space, or from a buffer of its own if they do not fit there.
class InputGatherer {
 public:
  using Space = std::function<std::span<char>(StreamId stream)>;
  // It may call discard(), for any stream.
  using Deliver = std::function<void(StreamId stream, std::string_view bytes)>;

  // No stream may gather more than `capacity_bytes`.
  InputGatherer(std::size_t capacity_bytes, Space space, Deliver deliver);

  // Whose pieces it has.
  std::optional<StreamId> stream() const { return stream_; }
  std::size_t size() const { return gathered_.size(); }

  // Bytes that are `lasting` stay where they are until deliver(). Those in spare_space() are not copied.
  void add(StreamId stream, std::string_view bytes, bool lasting);
  // What follows the pieces that it has.
  std::span<char> spare_space();

  void deliver();
  void discard(StreamId stream);

 private:
  void move_to(std::span<char> space);

  const Space space_of_;
  const Deliver deliver_;
  const std::size_t capacity_bytes_;
  const std::unique_ptr<char[]> buffer_;

  std::optional<StreamId> stream_;
  std::string_view gathered_;
  // Begins with `gathered_`; empty while that lies in a packet.
  std::span<char> space_;
};

}  // namespace mx::dataplane::dpdk
