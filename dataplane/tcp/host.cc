// The segments that a stack sends outside any connection. The stack's thread.
#include "dataplane/tcp/host.h"

#include <algorithm>
#include <bit>

namespace mx::tcp {

Host::Host(const Config& settings, Link& link, Application& user, Counters& tallies)
    : config(settings),
      largest_buffer_bytes(
          std::min(settings.max_buffer_bytes, static_cast<std::int64_t>(settings.total_buffer_bytes / 4))),
      window_shift(static_cast<std::uint8_t>(std::bit_width(
          static_cast<std::uint64_t>(std::max(settings.receive_buffer_bytes, largest_buffer_bytes)) >> 16U))),
      application(user),
      counters(tallies),
      writer(config, link),
      neighbors(config, writer, counters),
      pool(config.total_buffer_bytes) {}

void Host::send_reset_for(const Segment& segment) {
  if (segment.has(kRst)) {
    return;
  }
  Segment reset;
  reset.flow = segment.flow;
  reset.remote_mac = segment.remote_mac;
  if (segment.has(kAck)) {
    reset.flags = kRst;
    reset.sequence = segment.acknowledgment;
  } else {
    reset.flags = kRst | kAck;
    reset.acknowledgment = segment.sequence + segment.length();
  }
  counters.add(Counter::kResetsSent);
  send_reply(reset);
}

void Host::send_reply(const Segment& segment) {
  counters.add(writer.send_segment(segment) ? Counter::kSegmentsSent : Counter::kDroppedLinkFull);
}

SynOptions Host::answer_to(const SynOptions& offer) const {
  SynOptions answer;
  answer.mss = static_cast<std::uint16_t>(config.mtu - kIpAndTcpHeaderBytes);
  answer.sack_permitted = offer.sack_permitted;
  if (offer.window_shift) {
    answer.window_shift = window_shift;
  }
  return answer;
}

}  // namespace mx::tcp
