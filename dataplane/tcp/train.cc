// Compares headers instead of parsing them. Any thread.
#include "dataplane/tcp/train.h"

#include "dataplane/tcp/checksum.h"
#include "dataplane/tcp/fields.h"

namespace mx::tcp {
namespace {

template <typename Value>
std::uint64_t difference(std::string_view one, std::string_view other, std::size_t at) {
  return load<Value>(one, at) ^ load<Value>(other, at);
}

// All but the length, the identification, the sequence number, PSH and the checksums.
bool has_same_headers(std::string_view headers, std::string_view frame) {
  constexpr std::uint64_t kPshBit = std::uint64_t{kPsh} << 8 * (field::kTcpFlags - field::kTcpAcknowledgment);
  std::uint64_t differs = difference<std::uint64_t>(headers, frame, 0) | difference<std::uint64_t>(headers, frame, 8) |
                          difference<std::uint32_t>(headers, frame, field::kIpFragment) |
                          difference<std::uint64_t>(headers, frame, field::kIpSource) |
                          difference<std::uint32_t>(headers, frame, field::kTcpHeader) |
                          (difference<std::uint64_t>(headers, frame, field::kTcpAcknowledgment) & ~kPshBit);
  for (std::size_t at = field::kTcpOptions; at < headers.size(); at += 4) {
    differs |= difference<std::uint32_t>(headers, frame, at);
  }
  return differs == 0;
}

Checksum sum_of_fields(std::string_view frame, std::size_t start, std::size_t end) {
  Checksum checksum;
  for (; start < end; start += 4) checksum.add_field(load32(frame, start));
  return checksum;
}

}  // namespace

std::size_t join_train(std::string_view frame, Segment& segment, std::span<const IncomingFrame> next,
                       std::span<char> space) {
  constexpr std::uint8_t kIpWithoutOptions = 0x45;
  if ((segment.flags & ~kPsh) != kAck || load8(frame, kEthernetHeaderBytes) != kIpWithoutOptions) return 0;
  const std::string_view headers(frame.begin(), segment.payload.begin());
  const std::uint32_t first_sequence = segment.sequence + segment.length();
  std::size_t count = 0;
  std::size_t size = 0;
  for (const auto& [bytes, tcp_checksum_verified] : next) {
    if (bytes.size() < headers.size() || !has_same_headers(headers, bytes)) break;
    const std::size_t end = kEthernetHeaderBytes + load16(bytes, field::kIpLength);
    if (end <= headers.size() || end > bytes.size() || end - headers.size() > space.size() - size ||
        load32(bytes, field::kTcpSequence) != static_cast<std::uint32_t>(first_sequence + size) ||
        sum_of_fields(bytes, kEthernetHeaderBytes, field::kTcpHeader).complement() != 0) {
      break;
    }
    const std::string_view payload = bytes.substr(headers.size(), end - headers.size());
    if (tcp_checksum_verified) {
      payload.copy(&space[size], payload.size());
    } else {
      Checksum checksum = sum_of_fields(bytes, field::kTcpHeader, headers.size());
      checksum.add_pseudo_header(load32(bytes, field::kIpSource), load32(bytes, field::kIpDestination),
                                 end - field::kTcpHeader);
      checksum.add_copying(payload, &space[size]);
      if (checksum.complement() != 0) break;
    }
    size += payload.size();
    ++count;
  }
  if (count > 0) {
    segment.sequence = first_sequence;
    segment.payload = {space.data(), size};
    segment.packets = static_cast<std::uint16_t>(count);
  }
  return count;
}

}  // namespace mx::tcp
