// The congestion window (RFC 5681, RFC 6928). The stack's thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

namespace mx::tcp {

// All sizes are in bytes. `flight` is how much was outstanding when new data last went out.
class Congestion {
 public:
  // After a lost SYN or SYN-ACK the window starts at one segment (RFC 5681 3.1).
  void open(std::int64_t mss, bool handshake_was_lost) {
    mss_ = mss;
    window_ = handshake_was_lost ? mss : initial_window();
  }

  void set_mss(std::int64_t mss) {
    mss_ = mss;
    window_ = std::max(window_, mss);
  }

  std::int64_t window() const { return window_; }
  bool in_slow_start() const { return window_ < threshold_; }

  // A window that the sender does not fill has not been proven, and does not grow (RFC 7661 4.4).
  void on_delivered(std::int64_t bytes, std::int64_t flight) {
    if (in_slow_start()) {
      if (2 * flight > window_) {
        // Receivers that coalesce send few ACKs, so one counts for up to 8 segments (L of RFC 9406 4.3).
        window_ = std::min(window_ + std::min(bytes, 8 * mss_), threshold_);
      }
    } else if (flight + mss_ > window_) {
      delivered_ += bytes;
      if (delivered_ >= window_) {
        delivered_ -= window_;
        window_ += mss_;
      }
    }
  }

  // RFC 5681 3.2, equation 4.
  void on_loss(std::int64_t flight) {
    window_ = threshold_ = std::max(std::min(flight, window_) / 2, 2 * mss_);
    delivered_ = 0;
  }

  // RFC 5681 3.1: the threshold falls only at a segment's first timeout.
  void on_timeout(std::int64_t flight, bool first) {
    if (first) {
      on_loss(flight);
    }
    window_ = mss_;
  }

  // RFC 5681 4.1.
  void restart_after_idle() { window_ = std::min(window_, initial_window()); }

 private:
  // RFC 6928 2.
  std::int64_t initial_window() const { return std::min(10 * mss_, std::max<std::int64_t>(2 * mss_, 14600)); }

  std::int64_t mss_ = 0;
  std::int64_t window_ = 0;
  std::int64_t threshold_ = std::numeric_limits<std::int64_t>::max();
  std::int64_t delivered_ = 0;
};

}  // namespace mx::tcp
