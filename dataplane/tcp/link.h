// Frames as a stack takes and gives them, and where they go. Called on the stack's thread.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace mx::tcp {

struct IncomingFrame {
  std::string_view bytes;
  bool tcp_checksum_verified = false;  // by the device
};

struct Payload {
  std::span<const std::string_view> pieces;
  // Other connections are likely to send the same bytes, from the same place, in this flush.
  bool is_shared = false;
};

// An Ethernet frame in pieces, which live only during the call. A FrameCutter does what is left to the link.
struct OutgoingFrame {
  static constexpr std::size_t kMaxSegments = 64;

  std::string_view headers;
  std::span<const std::string_view> payload;
  std::size_t payload_bytes = 0;
  bool is_shared = false;
  // It is TCP, and the link completes its checksum. The field holds the sum of the pseudo-header, whose length is 0
  // when `segment_bytes` is set. The IP header has no options.
  bool needs_checksum = false;
  // When not 0, the link cuts the payload into segments of this size, `kMaxSegments` at most.
  std::uint16_t segment_bytes = 0;
};

class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // False when the device has no room. That is no loss: a connection offers the segment again at the next flush.
  virtual bool send(const OutgoingFrame& frame) = 0;
};

}  // namespace mx::tcp
