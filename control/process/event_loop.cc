#include "control/process/event_loop.h"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <asio/thread_pool.hpp>
#include <atomic>
#include <csignal>
#include <thread>

#include "dataplane/memory/heap.h"
#include "proto/descriptor.h"

namespace mx::control {
namespace {

sigset_t handled_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

// Reads one Item after another from a descriptor.
template <typename Item>
class ItemReader {
 public:
  ItemReader(asio::io_context& io, int descriptor) : stream(io, or_throw(descriptor, "the control loop")) {}

  void start(const std::function<void(const Item&)>& take) {
    stream.async_read_some(asio::buffer(&item_, sizeof item_), [this, take](const std::error_code& error, std::size_t) {
      if (error) return;
      take(item_);
      start(take);
    });
  }

  asio::posix::stream_descriptor stream;

 private:
  Item item_{};
};

}  // namespace

struct EventLoop::State {
  const sigset_t signal_set = handled_signals();
  asio::io_context io;
  // A shard that rings must not meet a lock, which posting to Asio would take.
  ItemReader<eventfd_t> doorbell{io, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  ItemReader<signalfd_siginfo> signals{io, signalfd(-1, &signal_set, SFD_CLOEXEC | SFD_NONBLOCK)};
  std::atomic<bool> dropping_work = false;
  std::atomic<unsigned> working = 0;
  std::array<std::unique_ptr<asio::thread_pool>, kLanes> workers;  // each started when first needed
};

void EventLoop::block_signals() {
  const sigset_t signals = handled_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A closed pipe and a file size limit are then errors of the write, like a full disk.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

EventLoop::EventLoop(dataplane::SharedState& shared) : shared_(shared), state_(std::make_unique<State>()) {
  shared.control_doorbell.connect([event = state_->doorbell.stream.native_handle()] { eventfd_write(event, 1); });
}

EventLoop::~EventLoop() = default;

void EventLoop::after(Duration delay, Task task) {
  auto timer = std::make_unique<asio::steady_timer>(state_->io, delay);
  asio::steady_timer& waiting = *timer;
  waiting.async_wait([timer = std::move(timer), task = std::move(task)](const std::error_code&) { task(); });
}

void EventLoop::offload(Lane lane, std::function<Task()> work) {
  std::unique_ptr<asio::thread_pool>& worker = state_->workers[static_cast<std::size_t>(lane)];
  if (!worker) {
    worker = std::make_unique<asio::thread_pool>(1);
    asio::post(*worker, [] { pthread_setname_np(pthread_self(), "mx-worker"); });
  }
  asio::post(*worker, [this, work = std::move(work)]() mutable {
    ++state_->working;  // before the look at `dropping_work`, which stop_workers() sets before its look at this
    if (!state_->dropping_work) {
      if (Task then = work()) post(std::move(then));
    }
    work = nullptr;  // it may hold a file, whose close can block too
    --state_->working;
  });
}

void EventLoop::post(Task task) { asio::post(state_->io, std::move(task)); }

void EventLoop::run(const Task& take_notices, const std::function<void(int)>& on_signal) {
  state_->doorbell.start([](eventfd_t) {});
  state_->signals.start([on_signal](const signalfd_siginfo& signal) { on_signal(static_cast<int>(signal.ssi_signo)); });
  // What a worker allocated and another thread freed, such as filters, waits for that worker.
  every(dataplane::kHeapTrimInterval, [this] {
    dataplane::trim_heap();
    if (state_->working > 0) return;
    for (const std::unique_ptr<asio::thread_pool>& worker : state_->workers) {
      if (worker) asio::post(*worker, &dataplane::trim_heap);
    }
  });
  while (!ended_) {
    take_notices();
    // A bounded share, so that neither notices nor tasks can starve the other.
    for (int tasks = 0; tasks < 64 && !ended_ && state_->io.poll_one() > 0;) ++tasks;
    shared_.control_doorbell.sleep_unless([&] { return ended_ || !shared_.notices.empty(); },
                                          [&] { state_->io.run_one(); });
  }
}

bool EventLoop::stop_workers() {
  constexpr int kPatienceMs = 100;
  state_->dropping_work = true;
  for (int waited_ms = 0; state_->working > 0; ++waited_ms) {
    if (waited_ms == kPatienceMs) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  state_->workers = {};
  return true;
}

}  // namespace mx::control
