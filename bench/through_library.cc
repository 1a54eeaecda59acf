// A stream or round trips between two clients built on a system's own library. Generator thread, and the library's.
#include <fmt/core.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stdexcept>

#include "bench/libraries/library.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

// Counts the events that arrive in order, and lets the sender sleep until enough have.
class Arrivals {
 public:
  explicit Arrivals(std::size_t payload_bytes) : payload_bytes_(payload_bytes) {}

  // On the receiver's thread.
  void add(std::string_view payload) {
    const std::uint64_t count = count_.load(std::memory_order_relaxed);
    if (payload.size() != payload_bytes_ || Stamp::at(payload.data()).number != count) {
      const std::lock_guard lock(mutex_);
      broken_ = true;
      changed_.notify_one();
      return;
    }
    // Sequentially consistent, as in await(): either the sender sees this count, or this thread sees what it awaits.
    count_ = count + 1;
    if (count + 1 == awaited_) {
      const std::lock_guard lock(mutex_);
      changed_.notify_one();
    }
  }

  // On the sender's.
  void await(std::uint64_t count, Seconds patience) {
    std::unique_lock lock(mutex_);
    awaited_ = count;
    if (!changed_.wait_for(lock, patience, [&] { return broken_ || count_ >= count; }) || broken_) {
      throw std::runtime_error(fmt::format("lost or out of order: message {} did not come in its turn", count_.load()));
    }
  }

 private:
  std::size_t payload_bytes_;
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<std::uint64_t> awaited_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool broken_ = false;
};

class LibraryRun {
 public:
  explicit LibraryRun(const Workload& workload)
      : workload_(workload), payloads_(workload.payload_bytes), arrivals_(workload.payload_bytes) {
    const auto on_event = [this](std::string_view payload) { arrivals_.add(payload); };
    if (workload.system == System::kMxd) {
      library_ = make_mxd_library(workload, on_event);
    } else if (workload.system == System::kNats) {
      library_ = make_nats_library(workload, on_event);
    } else {
      throw std::runtime_error("--library is for mxd and nats");
    }
  }

  void run_phase(Seconds duration, Result& result) {
    const auto end = Clock::now() + std::chrono::duration_cast<Clock::duration>(duration);
    const std::uint64_t first = sent_;
    if (workload_.shape == Shape::kStream) {
      publish_until(end);
    } else {
      ask_until(end, result.latency_ns);
    }
    result.messages = sent_ - first;
    result.deliveries = result.messages * (workload_.shape == Shape::kStream ? 1 : 2);
  }

 private:
  void publish_until(Clock::time_point end) {
    const std::uint64_t window = window_of(workload_);
    const std::uint64_t burst = std::max<std::uint64_t>(window / 4, 1);
    do {
      arrivals_.await(std::max(sent_ + burst, window) - window, workload_.patience);
      for (std::uint64_t index = 0; index < burst; ++index) {
        library_->publish(payloads_.make({Mark::kEvent, sent_++}));
      }
    } while (Clock::now() < end);
    library_->flush();
    arrivals_.await(sent_, workload_.patience);
  }

  void ask_until(Clock::time_point end, Histogram& latency_ns) {
    auto now = Clock::now();
    do {
      const std::string reply = library_->request(payloads_.make({Mark::kRequest, sent_}));
      if (payloads_.verify(reply).number != sent_++) {
        throw std::runtime_error("a request got the reply to another");
      }
      const auto asked_at = std::exchange(now, Clock::now());
      latency_ns.add(to_nanoseconds(now - asked_at));
    } while (now < end);
  }

  const Workload& workload_;
  Payloads payloads_;
  Arrivals arrivals_;
  std::uint64_t sent_ = 0;
  std::unique_ptr<Library> library_;  // Last, so that its threads end before what they use.
};

}  // namespace

Result run_through_library(const Workload& workload, Meter& meter) {
  LibraryRun run(workload);
  Result result;
  warm_up_and_measure(workload, meter, result, [&](Seconds duration, Result& into) { run.run_phase(duration, into); });
  return result;
}

}  // namespace mxbench
