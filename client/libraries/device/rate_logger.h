// Logs each channel's rate, on a thread of its own that lives as long as this object.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/libraries/device/channels.h"
#include "client/libraries/device/pacing.h"
#include "lib/thread.h"

namespace multiplexer::device {

class RateLogger {
 public:
  // Starts no thread if no channel has rateLogging.
  explicit RateLogger(const Channels& channels) : channels_(channels) {
    for (const ChannelConfig& config : channels.configs()) {
      if (config.rate_logging_seconds > 0) {
        meters_.push_back({&config, channels.counters(config.name), flow::Clock::now(),
                           flow::deadline_after(config.rate_logging_seconds)});
      }
    }
    if (!meters_.empty()) {
      const mx::SignalsBlocked blocked;
      thread_ = std::jthread([this](const std::stop_token& stop) { log_until(stop); });
    }
  }

 private:
  struct Meter {
    const ChannelConfig* config;
    ChannelCounters counted;
    flow::Clock::time_point counted_at;
    flow::Clock::time_point due;
  };

  void log_until(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never_notified;
    std::unique_lock lock(mutex);
    for (;;) {
      Meter& meter = *std::min_element(meters_.begin(), meters_.end(),
                                       [](const Meter& left, const Meter& right) { return left.due < right.due; });
      if (never_notified.wait_until(lock, stop, meter.due, [&] { return stop.stop_requested(); })) {
        return;
      }
      const ChannelConfig& config = *meter.config;
      const Meter now{&config, channels_.counters(config.name), flow::Clock::now(),
                      flow::deadline_after(config.rate_logging_seconds)};
      log(Severity::INFO,
          describe_rate(config.name, config.bound, meter.counted, now.counted, now.counted_at - meter.counted_at));
      meter = now;
    }
  }

  const Channels& channels_;
  std::vector<Meter> meters_;
  std::jthread thread_;
};

}  // namespace multiplexer::device
