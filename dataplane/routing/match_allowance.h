// The time that matching may take before it must let other work in. Shard thread.
#pragma once

#include "dataplane/clock.h"

namespace mx::dataplane {

class MatchAllowance {
 public:
  MatchAllowance(const Clock& clock, Duration time) : clock_(clock), end_(clock.now() + time) {}

  // A piece is a hash or a comparison of text, which is not worth a look at the clock.
  void note_quick_work(std::size_t pieces = 1) {
    if ((unclocked_pieces_ += pieces) >= 32) note_slow_work();
  }
  void note_slow_work() {
    unclocked_pieces_ = 0;
    used_up_ = clock_.now() >= end_;
  }

  bool used_up() const { return used_up_; }

 private:
  const Clock& clock_;
  const Instant end_;
  std::size_t unclocked_pieces_ = 0;
  bool used_up_ = false;
};

}  // namespace mx::dataplane
