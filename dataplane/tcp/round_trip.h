// The round-trip estimate and the retransmission timeout that follows from it (RFC 6298). The stack's thread.
#pragma once

#include <algorithm>

#include "dataplane/tcp/types.h"

namespace mx::tcp {

class RoundTrip {
 public:
  // RFC 6298 2.4 asks for a second. Like Linux we take 200 ms, which still outlasts a peer's delayed ACK.
  static constexpr Duration kMinTimeout = std::chrono::milliseconds(200);
  static constexpr Duration kMaxTimeout = std::chrono::seconds(60);
  static constexpr Duration kInitialTimeout = std::chrono::seconds(1);

  // RFC 6298 2.2 and 2.3.
  void sample(Duration measured, Time now) {
    if (known_) {
      variation_ += (std::chrono::abs(smoothed_ - measured) - variation_) / 4;
      smoothed_ += (measured - smoothed_) / 8;
    } else {
      smoothed_ = measured;
      variation_ = measured / 2;
      known_ = true;
    }
    timeout_ = std::clamp(smoothed_ + 4 * variation_, kMinTimeout, kMaxTimeout);
    // The minimum expires, so that it follows a route that became longer (RFC 8985 6.2, step 1).
    if (measured <= minimum_ || now - minimum_at_ > std::chrono::minutes(5)) {
      minimum_ = measured;
      minimum_at_ = now;
    }
  }

  // RFC 6298 5.7.
  void note_lost_handshake() { timeout_ = std::chrono::seconds(3); }

  bool known() const { return known_; }
  Duration smoothed() const { return smoothed_; }
  Duration minimum() const { return minimum_; }
  // The timeout after so many expiries in a row (RFC 6298 5.5).
  Duration timeout(int expiries = 0) const {
    return std::min(timeout_ * (std::int64_t{1} << std::min(expiries, 16)), kMaxTimeout);
  }

 private:
  bool known_ = false;
  Duration smoothed_{};
  Duration variation_{};
  Duration timeout_ = kInitialTimeout;
  Duration minimum_{};
  Time minimum_at_ = kLongAgo;
};

}  // namespace mx::tcp
