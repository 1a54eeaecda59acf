// Where a stack's packets go. Called on the stack's thread.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace mx::tcp {

// An Ethernet frame in pieces, which live only during the call.
struct OutgoingFrame {
  std::string_view headers;
  std::span<const std::string_view> payload;
  std::size_t payload_bytes = 0;
  // The link completes the TCP checksum. The field holds the sum of the pseudo-header, whose length is 0 when
  // `segment_bytes` is set. The IP header has no options.
  bool needs_checksum = false;
  // When not 0, the link cuts the payload into segments of this size.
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
