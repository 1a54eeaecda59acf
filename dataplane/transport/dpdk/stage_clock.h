// Counts where a shard's cycles go, in a sample of the turns that receive packets. Shard thread.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <string_view>

#include "dataplane/counter.h"

namespace mx::dataplane::dpdk {

enum class Stage : std::uint8_t { kDeviceReceive, kTcpInput, kRouting, kTcpOutput, kDeviceTransmit, kNone };

inline constexpr std::array<std::string_view, 5> kStageNames{"device_receive", "tcp_input", "routing", "tcp_output",
                                                             "device_transmit"};

// Of the sampled turns. Read by any thread.
struct StageCounters {
  Counter received_packets;
  std::array<Counter, kStageNames.size()> cycles;
};

class StageClock {
 public:
  // The cycles of its lifetime go to `stage`, but for those of scopes within it.
  class Scope {
   public:
    Scope(StageClock& clock, Stage stage) : clock_(clock), outer_(clock.sampling_ ? clock.enter(stage) : stage) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      if (clock_.sampling_) clock_.enter(outer_);
    }

   private:
    StageClock& clock_;
    const Stage outer_;
  };

  explicit StageClock(StageCounters& counters) : counters_(counters) {}

  // Outside any scope.
  void begin_turn() {
    if (sampling_) end_sample();
    sampling_ = turns_to_skip_ == 0;
  }

  // Once in a turn that has any.
  void note_packets(std::size_t count) {
    if (sampling_) {
      packets_ = count;
    } else {
      --turns_to_skip_;
    }
  }

 private:
  // Returns the stage that ends.
  Stage enter(Stage stage);
  void end_sample();

  StageCounters& counters_;
  bool sampling_ = false;
  unsigned turns_to_skip_ = 0;
  std::size_t packets_ = 0;
  Stage stage_ = Stage::kNone;
  std::uint64_t since_cycles_ = 0;
  std::array<std::uint64_t, kStageNames.size() + 1> cycles_{};
  std::minstd_rand random_;
};

}  // namespace mx::dataplane::dpdk
