// The names and meanings of the counters. Any thread.
#include "dataplane/tcp/counters.h"

namespace mx::tcp {

CounterDescription describe(Counter counter) {
  switch (counter) {
    case Counter::kSegmentsReceived:
      return {"segments_received", "TCP segments received."};
    case Counter::kSegmentsSent:
      return {"segments_sent", "TCP segments sent."};
    case Counter::kSegmentsRetransmitted:
      return {"segments_retransmitted", "TCP segments sent again."};
    case Counter::kSegmentsOutOfOrder:
      return {"segments_out_of_order", "TCP segments that arrived ahead of a gap."};
    case Counter::kRetransmissionTimeouts:
      return {"retransmission_timeouts", "Expiries of the retransmission timer."};
    case Counter::kFastRecoveries:
      return {"fast_recoveries", "Losses found without the retransmission timer."};
    case Counter::kLossProbes:
      return {"loss_probes", "Tail loss probes sent."};
    case Counter::kWindowProbes:
      return {"window_probes", "Probes of a closed window sent."};
    case Counter::kKeepaliveProbes:
      return {"keepalive_probes", "Keepalive probes sent."};
    case Counter::kChallengeAcks:
      return {"challenge_acks", "ACKs sent in answer to a doubtful segment."};
    case Counter::kConnectionsOpened:
      return {"connections_opened", "Handshakes completed."};
    case Counter::kConnectionsRefused:
      return {"connections_refused", "Connections refused because the table was full."};
    case Counter::kConnectionsReset:
      return {"connections_reset", "Connections reset or refused by the other side."};
    case Counter::kConnectionsTimedOut:
      return {"connections_timed_out", "Connections given up because the other side did not answer."};
    case Counter::kResetsSent:
      return {"resets_sent", "Resets sent."};
    case Counter::kSynCookiesSent:
      return {"syn_cookies_sent", "SYNs answered with a cookie."};
    case Counter::kSynCookiesAccepted:
      return {"syn_cookies_accepted", "Connections opened from a cookie."};
    case Counter::kTimeWaitOverflows:
      return {"time_wait_overflows", "Connections that skipped TIME-WAIT because its table was full."};
    case Counter::kPathMtuReductions:
      return {"path_mtu_reductions", "Times that ICMP lowered a connection's segment size."};
    case Counter::kAddressConflicts:
      return {"address_conflicts", "ARP packets in which another host claimed this address."};
    case Counter::kDroppedMalformed:
      return {"dropped_malformed", "Packets dropped because their headers made no sense."};
    case Counter::kDroppedBadChecksum:
      return {"dropped_bad_checksum", "Packets dropped for a wrong checksum."};
    case Counter::kDroppedFragment:
      return {"dropped_fragment", "IP fragments dropped."};
    case Counter::kDroppedNotForUs:
      return {"dropped_not_for_us", "Packets dropped as meant for another host or protocol."};
    case Counter::kDroppedOutOfWindow:
      return {"dropped_out_of_window", "Segments dropped as old or outside the window."};
    case Counter::kDroppedNoBuffer:
      return {"dropped_no_buffer", "Segments dropped because buffers were at their limit."};
    case Counter::kDroppedLinkFull:
      return {"dropped_link_full", "Replies outside any connection dropped because the device had no room."};
  }
  return {};
}

}  // namespace mx::tcp
