// Derives each segment's headers from those of the whole. Any thread.
#include "dataplane/tcp/frame_cutter.h"

#include "dataplane/tcp/fields.h"
#include "dataplane/tcp/packet.h"

namespace mx::tcp {

FrameCutter::FrameCutter(const OutgoingFrame& frame, Offload offload)
    : frame_(frame),
      cuts_(frame.segment_bytes != 0 && offload != Offload::kSegmentation),
      sums_(frame.needs_checksum && offload == Offload::kNone) {
  if (sums_) header_sum_.add(frame.headers.substr(field::kTcpHeader));
}

std::string FrameCutter::take_frame() {
  begin();
  std::string bytes(frame_.headers.size() + left_, '\0');
  Checksum payload;
  while (left_ > 0) {
    char* const to = &bytes[bytes.size() - left_];
    payload.add_copying(take_piece(), to);
  }
  write_headers(bytes.data(), payload);
  return bytes;
}

void FrameCutter::write_headers(char* to, const Checksum& payload) const {
  const std::string_view headers = frame_.headers;
  headers.copy(to, headers.size());
  Checksum checksum = header_sum_;
  if (cuts_) {
    const auto tcp_bytes = static_cast<std::uint16_t>(headers.size() - field::kTcpHeader + end_ - start_);
    Checksum ip;
    ip.add_field(~std::uint32_t{load16(headers, field::kIpChecksum)});
    ip.add_field(~std::uint32_t{load16(headers, field::kIpLength)});
    ip.add_field(kIpHeaderBytes + tcp_bytes);
    store16(to + field::kIpLength, kIpHeaderBytes + tcp_bytes);
    store16(to + field::kIpChecksum, ip.complement());

    const std::uint32_t first = load32(headers, field::kTcpSequence);
    const auto sequence = static_cast<std::uint32_t>(first + start_);
    const std::uint8_t flags = load8(headers, field::kTcpFlags);
    const std::uint32_t withheld = end_ < frame_.payload_bytes ? flags & (kPsh | kFin) : 0;
    store32(to + field::kTcpSequence, sequence);
    to[field::kTcpFlags] = static_cast<char>(flags & ~withheld);

    checksum.add_field(tcp_bytes);
    if (sums_) {
      checksum.add_field(~first);
      checksum.add_field(sequence);
      checksum.add_field(~withheld);
    } else {
      checksum.add_field(load16(headers, field::kTcpChecksum));
      store16(to + field::kTcpChecksum, checksum.sum());
    }
  }
  if (sums_) {
    checksum.add(payload);
    store16(to + field::kTcpChecksum, checksum.complement());
  }
}

}  // namespace mx::tcp
