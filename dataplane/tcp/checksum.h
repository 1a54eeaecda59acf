// The Internet checksum (RFC 1071). Any thread.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string_view>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

// A running one's complement sum over bytes that may come in pieces of any length.
class Checksum {
 public:
  void add(std::string_view bytes);
  // The same, in one pass with a copy to `to`, which must not overlap them.
  void add_copying(std::string_view bytes, char* to);
  // For bytes that were summed by themselves.
  void add(const Checksum& next) { add_piece(next.sum(), next.odd_); }
  // A header field of 16 or 32 bits, in host byte order. Adding its complement takes it out again (RFC 1624).
  void add_field(std::uint32_t value) { sum_ += value; }
  // The part of a TCP checksum that comes from the IP header (RFC 9293 3.1).
  void add_pseudo_header(Ipv4Address source, Ipv4Address destination, std::size_t tcp_bytes) {
    sum_ += std::uint64_t{source} + destination + IPPROTO_TCP + tcp_bytes;
  }

  // The folded sum, in host byte order.
  std::uint16_t sum() const { return fold(sum_); }
  // What goes into a checksum field; 0 when the bytes held a correct one.
  std::uint16_t complement() const { return static_cast<std::uint16_t>(~sum()); }

 private:
  static std::uint16_t fold(std::uint64_t sum) {
    sum = (sum & 0xffffffffU) + (sum >> 32U);
    sum = (sum & 0xffffU) + (sum >> 16U);
    sum = (sum & 0xffffU) + (sum >> 16U);
    return static_cast<std::uint16_t>((sum & 0xffffU) + (sum >> 16U));
  }

  // A piece that starts at an odd offset has its bytes in the other halves of the words.
  void add_piece(std::uint16_t sum, bool odd_size) {
    sum_ += odd_ ? __builtin_bswap16(sum) : sum;
    odd_ = odd_ != odd_size;
  }

  std::uint64_t sum_ = 0;
  bool odd_ = false;
};

}  // namespace mx::tcp
