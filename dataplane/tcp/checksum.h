// The Internet checksum (RFC 1071). Any thread.
#pragma once

#include <cstdint>
#include <string_view>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

// A running one's complement sum over bytes that may come in pieces of any length.
class Checksum {
 public:
  void add(std::string_view bytes);
  // The part of a TCP checksum that comes from the IP header (RFC 9293 3.1).
  void add_pseudo_header(Ipv4Address source, Ipv4Address destination, std::size_t tcp_bytes);

  // The folded sum, in host byte order.
  std::uint16_t sum() const;
  // What goes into a checksum field; 0 when the bytes held a correct one.
  std::uint16_t complement() const { return static_cast<std::uint16_t>(~sum()); }

 private:
  std::uint64_t sum_ = 0;
  bool odd_ = false;
};

}  // namespace mx::tcp
