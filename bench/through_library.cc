// A stream or round trips between two clients built on a system's own library. Generator thread, and the library's.
#include <fmt/core.h>

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <stdexcept>

#include "bench/libraries/library.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

// The top of an event's number says which sender it is from.
constexpr int kSenderShift = 56;

// Counts one sender's events that arrive in order, and lets it sleep until enough have.
class Arrivals {
 public:
  explicit Arrivals(std::size_t payload_bytes) : payload_bytes_(payload_bytes) {}

  // On the receiver's thread.
  void add(std::string_view payload) {
    const std::uint64_t count = count_.load(std::memory_order_relaxed);
    if (payload.size() != payload_bytes_ || Stamp::at(payload.data()).number % (1ULL << kSenderShift) != count) {
      const std::lock_guard lock(mutex_);
      broken_ = true;
      changed_.notify_one();
      return;
    }
    // A fence here would be a tenth of what is measured. Without one a wake-up can be missed, so await() looks again.
    count_.store(count + 1, std::memory_order_release);
    if (count + 1 == awaited_.load(std::memory_order_relaxed)) {
      const std::lock_guard lock(mutex_);
      changed_.notify_one();
    }
  }

  // On the sender's.
  void await(std::uint64_t count, Seconds patience, Library& library) {
    for (const auto start = Clock::now(); library.poll() && count_ < count;) {
      if (Clock::now() - start >= patience) throw missing();
    }
    std::unique_lock lock(mutex_);
    awaited_ = count;
    for (const auto start = Clock::now(); broken_ || count_ < count;
         changed_.wait_for(lock, std::chrono::milliseconds(10))) {
      if (broken_ || Clock::now() - start >= patience) throw missing();
    }
  }

 private:
  std::runtime_error missing() const {
    return std::runtime_error(fmt::format("lost or out of order: message {} did not come in its turn", count_.load()));
  }

  std::size_t payload_bytes_;
  std::atomic<std::uint64_t> count_ = 0;
  std::atomic<std::uint64_t> awaited_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool broken_ = false;
};

class LibraryRun {
 public:
  LibraryRun(const Workload& workload, const PolledClientMaker& make_polled)
      : workload_(workload), payloads_(workload.payload_bytes) {
    const bool polls = workload.client != SdkClient::kThreaded;
    if (polls &&
        (workload.system != System::kMxd || workload.senders != 1 || workload.whole_messages || workload.confirm)) {
      throw std::runtime_error("a polling --client is for mxd, with one sender, views and no confirmations");
    }
    if (workload.idle > 0 && workload.client != SdkClient::kPolled) {
      throw std::runtime_error("with --library, --idle is for --client polled");
    }
    while (senders_.size() < workload.senders) senders_.push_back(std::make_unique<Sender>(workload.payload_bytes));
    const auto on_event = [this](std::string_view payload) {
      const std::size_t from = payload.size() >= sizeof(Stamp) ? Stamp::at(payload.data()).number >> kSenderShift : 0;
      senders_[from < senders_.size() ? from : 0]->arrivals.add(payload);
    };
    if (workload.system == System::kMxd) {
      library_ =
          polls ? make_polling_mxd_library(workload, on_event, make_polled) : make_mxd_library(workload, on_event);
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
  struct Sender {
    explicit Sender(std::size_t payload_bytes) : arrivals(payload_bytes) {}

    Arrivals arrivals;
    std::uint64_t sent = 0;
  };

  void publish_until(Clock::time_point end) {
    std::vector<std::future<void>> others;
    for (std::size_t index = 1; index < senders_.size(); ++index) {
      others.push_back(std::async(std::launch::async, [this, index, end] { publish_from(index, end); }));
    }
    publish_from(0, end);
    for (std::future<void>& other : others) other.get();
    library_->flush();
    sent_ = 0;
    for (const std::unique_ptr<Sender>& sender : senders_) {
      sender->arrivals.await(sender->sent, workload_.patience, *library_);
      sent_ += sender->sent;
    }
  }

  // The senders share the window.
  void publish_from(std::uint64_t index, Clock::time_point end) {
    Sender& sender = *senders_[index];
    Payloads payloads(workload_.payload_bytes);
    const std::uint64_t window = std::max<std::uint64_t>(window_of(workload_) / senders_.size(), 1);
    const std::uint64_t burst = std::max<std::uint64_t>(window / 4, 1);
    std::uint64_t sent = sender.sent;
    do {
      sender.arrivals.await(std::max(sent + burst, window) - window, workload_.patience, *library_);
      for (std::uint64_t count = 0; count < burst; ++count) {
        library_->publish(payloads.make({Mark::kEvent, index << kSenderShift | sent++}));
      }
    } while (Clock::now() < end);
    sender.sent = sent;
  }

  void ask_until(Clock::time_point end, Histogram& latency_ns) {
    const auto start = Clock::now();
    auto now = start;
    for (double asked = 0; asked == 0 || now < end; ++asked) {
      // At a fixed rate a request counts from when it was due, so that a stall shows in all that it delays.
      if (workload_.rate > 0) {
        now = start + std::chrono::duration_cast<Clock::duration>(Seconds(asked / workload_.rate));
        while (Clock::now() < now) library_->poll();
      }
      const std::string reply = library_->request(payloads_.make({Mark::kRequest, sent_}));
      if (payloads_.verify(reply).number != sent_++) {
        throw std::runtime_error("a request got the reply to another");
      }
      const auto asked_at = std::exchange(now, Clock::now());
      latency_ns.add(to_nanoseconds(now - asked_at));
    }
  }

  const Workload& workload_;
  Payloads payloads_;
  std::vector<std::unique_ptr<Sender>> senders_;
  std::uint64_t sent_ = 0;
  std::unique_ptr<Library> library_;  // Last, so that its threads end before what they use.
};

}  // namespace

Result run_through_library(const Workload& workload, Meter& meter, const PolledClientMaker& make_polled) {
  LibraryRun run(workload, make_polled);
  Result result;
  warm_up_and_measure(workload, meter, result, [&](Seconds duration, Result& into) { run.run_phase(duration, into); });
  return result;
}

}  // namespace mxbench
