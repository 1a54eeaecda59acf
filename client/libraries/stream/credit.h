// The flow control of point-to-point streams: numbers and credit, with no I/O. Guarded by its owner.
#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "client/libraries/flow/budget.h"

namespace multiplexer::stream {

// How much may be on its way to a consumer or waiting in it. The value that reaches `bytes` may pass it.
struct Window {
  std::uint64_t values = 0;
  std::uint64_t bytes = 0;
};

// The exposer's side. Values are numbered from 0 and kept until the consumer says that it has handled them.
class SendWindow {
 public:
  SendWindow(std::size_t capacity, std::size_t capacity_bytes) : budget_(capacity, capacity_bytes) {}

  void push(std::string value) {
    budget_.add(value.size());
    values_.push_back(std::move(value));
  }

  // Starts a connection: whatever was not acknowledged is to be sent, again or for the first time.
  void open(Window window) {
    window_ = window;
    sent_ = 0;
    sent_bytes_ = 0;
  }

  // Stops the sending and leaves the rest as it is.
  void revoke() { window_ = {}; }

  // The next value if there is one and credit for it, now counted as sent; its number is next_number() - 1.
  const std::string* take() {
    if (all_sent() || sent_ >= window_.values || sent_bytes_ >= window_.bytes) {
      return nullptr;
    }
    sent_bytes_ += values_[sent_].size();
    return &values_[sent_++];
  }

  // The consumer has handled every value numbered below `handled`. False if that is more than was sent.
  bool acknowledge(std::uint64_t handled) {
    if (handled > next_number()) {
      return false;
    }
    for (; acknowledged_ < handled; ++acknowledged_, --sent_) {
      sent_bytes_ -= values_.front().size();
      budget_.remove(values_.front().size());
      values_.pop_front();
    }
    return true;
  }

  [[nodiscard]] std::uint64_t acknowledged() const { return acknowledged_; }
  [[nodiscard]] std::uint64_t next_number() const { return acknowledged_ + sent_; }
  [[nodiscard]] bool all_sent() const { return sent_ == values_.size(); }
  [[nodiscard]] const flow::Budget& budget() const { return budget_; }

 private:
  flow::Budget budget_;
  std::deque<std::string> values_;
  Window window_;
  std::uint64_t acknowledged_ = 0;
  std::size_t sent_ = 0;
  std::size_t sent_bytes_ = 0;
};

// The consumer's side.
class ReceiveWindow {
 public:
  ReceiveWindow() = default;
  ReceiveWindow(Window window, std::uint64_t first_number)
      : window_(window), handled_(first_number), reported_(first_number) {}

  // The number that the next frame must have, and what a credit frame reports.
  [[nodiscard]] std::uint64_t handled() const { return handled_; }

  void count(std::size_t bytes) {
    ++handled_;
    unreported_bytes_ += bytes;
  }

  // Credit goes back at half the window, so that the exposer need not stall, and whenever there is nothing else to do,
  // so that it never waits for a remainder.
  [[nodiscard]] bool credit_due(bool idle) const {
    const std::uint64_t unreported = handled_ - reported_;
    return unreported > 0 && (idle || unreported >= window_.values / 2 || unreported_bytes_ >= window_.bytes / 2);
  }

  void credit_sent() {
    reported_ = handled_;
    unreported_bytes_ = 0;
  }

 private:
  Window window_;
  std::uint64_t handled_ = 0;
  std::uint64_t reported_ = 0;
  std::uint64_t unreported_bytes_ = 0;
};

}  // namespace multiplexer::stream
