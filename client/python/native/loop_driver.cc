// The steps of an event loop's client, and its keeper. See loop_driver.h for the threads.
#include "client/python/native/loop_driver.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "lib/thread.h"
#include "proto/reserved.h"

namespace multiplexer::python {
namespace {

using core::Duration;
using core::kNever;
using core::Time;
using detail::Pace;
using std::chrono::milliseconds;

// What one step hands over at most, so that a flood leaves the loop's other work its turn.
constexpr std::size_t kStepMessages = 256;
constexpr Duration kStepTime = milliseconds(1);

// How late the loop may be: for a write, for a timer, for links that something waits on, and for any turn.
constexpr Duration kWriteGrace = milliseconds(2);
constexpr Duration kTimerGrace = milliseconds(10);
constexpr Duration kBusyGrace = milliseconds(20);
constexpr Duration kIdleGrace = milliseconds(250);

thread_local const LoopDriver* kept_by_this_thread = nullptr;

}  // namespace

struct LoopDriver::OffLoop final : detail::Follower {
  explicit OffLoop(detail::FollowerPtr follower) : inner(std::move(follower)) {}

  void take(Driver& driver, core::Notice& notice) override {
    auto& self = static_cast<LoopDriver&>(driver);
    if (notice.kind != Event::RECEIVED) --self.off_loop_open_;
    self.callbacks_.calls.swap(self.off_loop_.calls);
    inner->take(driver, notice);
    self.callbacks_.calls.swap(self.off_loop_.calls);
  }

  // Under the lock, once the core has it. Its notices are taken no sooner than the lock is left.
  static void count(LoopDriver& driver, const detail::FollowerPtr& follower) {
    if (dynamic_cast<const OffLoop*>(follower.get()) == nullptr) return;
    ++driver.off_loop_open_;
    driver.write_now();
  }

  detail::FollowerPtr inner;
};

LoopDriver::LoopDriver(std::uint32_t peer_type, const ClientOptions& options)
    : Driver(peer_type, options),
      links_(poller().descriptor()),
      loop_bell_(poller().descriptors().add(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      keeper_bell_(poller().descriptors().add(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  core_.inbox().answer_pings_when_behind();
}

std::shared_ptr<LoopDriver> LoopDriver::start(std::uint32_t peer_type, const ClientOptions& options,
                                              detail::Embedder& embedder) {
  auto driver = std::make_shared<LoopDriver>(peer_type, options);
  driver->embed(embedder);
  driver->keeper_ = mx::start_thread("mx-keeper", [driver] { driver->keep(); });
  return driver;
}

LoopDriver::~LoopDriver() {
  if (keeper_.joinable()) keeper_.detach();  // it was shut down from the keeper, which has ended since
}

void LoopDriver::check_may_wait(const char* call) const {
  check_process();
  if (kept_by_this_thread == this) throw std::logic_error(std::string(call) + " would wait for its own thread");
}

void LoopDriver::set_handlers(Handlers handlers) {
  auto replaced = std::make_shared<const Handlers>(std::move(handlers));  // let go of after the lock
  const Locked core = look();
  handlers_.swap(replaced);
}

void LoopDriver::set_paused(bool paused) {
  if (const Locked core = look(); !core->stopping()) core->flow().set_paused(paused_ = paused);
}

void LoopDriver::set_queueing(bool queueing) {
  const Locked core = look();
  queueing_ = queueing;
}

// The first send after a turn is written at once. Those behind it share one write, in the loop's next round.
void LoopDriver::leave(Pace pace) {
  if (pace != Pace::kLater && core_.has_output()) {
    if (pace == Pace::kNow || (!stepping_ && !std::exchange(wrote_since_turn_, true))) {
      write_now();
    } else if (write_by_ == kNever) {
      write_by_ = core_.read_clock() + kWriteGrace;
    }
  }
  core_.settle();
  announce();
  mutex_.unlock();
}

void LoopDriver::write_now() {
  write_by_ = kNever;
  core_.write();
}

void LoopDriver::announce() {
  if (core_.take_changed() || needs_summary()) take_notices();
  poller().wake_by(std::min(core_.due(), summary_at_));
  if (!stepping_ && rung_at_ == kNever && (write_by_ != kNever || loop_has_work())) {
    rung_at_ = core_.now();
    eventfd_write(loop_bell_, 1);
  }
  if (keeper_at_ == Time()) return;
  if (keeper_has_work() || (keeper_watches() && !keeper_watching_) || core_.ended() ||
      keeper_needed_at() < keeper_at_) {
    keeper_at_ = Time();
    eventfd_write(keeper_bell_, 1);
  }
}

Time LoopDriver::keeper_needed_at() const {
  return std::min({write_by_, core::after(std::max(core_.due(), core_.now()), kTimerGrace),
                   turned_at_ + (core_.awaits_links() ? kBusyGrace : kIdleGrace)});
}

void LoopDriver::turn() {
  links::Poller::Ready storage;
  write_by_ = kNever;
  wrote_since_turn_ = false;
  turn_core(poller().wait(storage, false));
  turned_at_ = core_.now();
  core_.continue_shutdown();
  take_notices();
  if (off_loop_open_ != 0) turned_.notify_all();
}

bool LoopDriver::step() {
  check_process();
  std::unique_lock lock(mutex_);
  if (std::exchange(stepping_, true)) return false;
  begun_.store(0, std::memory_order_relaxed);
  turn();
  std::span<const MessageView> messages = gives_messages() ? core_.backlog().front() : std::span<const MessageView>();
  core_.consume(run_program(messages.first(std::min(messages.size(), kStepMessages)), lock));
  while (core_.stopping() && !core_.backlog().empty()) core_.consume(1);  // stop() has given them up
  stepping_ = false;
  write_now();
  take_notices();
  const bool more = loop_has_work();
  if (rung_at_ != kNever) {
    eventfd_t rings = 0;
    if (!more) eventfd_read(loop_bell_, &rings);
    rung_at_ = more ? core_.now() : kNever;
  }
  announce();
  return more;
}

// Gives up the lock meanwhile, and returns how many of the messages it has handed over.
std::size_t LoopDriver::run_program(std::span<const MessageView> messages, std::unique_lock<detail::BriefMutex>& lock) {
  if (messages.empty() && callbacks_.empty() && !has_due_) return 0;
  std::size_t index = 0;
  {
    const std::uint64_t first = core_.backlog().consumed();
    // A program that is behind may be waiting for what a callback brings.
    const bool in_order = !messages.empty() && !core_.flow().behind();
    const bool in_snapshot = !core_.snapshots().complete();
    const Time until = core_.now() + kStepTime;
    const auto handlers = handlers_;
    const auto drop_observer = observers_.drop;
    due_.take_all(callbacks_);
    lock.unlock();
    for (bool goes_on = true;; ++index) {
      if (!due_.empty()) run_callbacks(due_, drop_observer, in_order ? first + index : UINT64_MAX);
      if (index == messages.size() || !goes_on || (index != 0 && clock_.now() >= until)) break;
      if (begun_.fetch_add(1, std::memory_order_relaxed) >= kGivenUp) break;
      const MessageView& message = messages[index];
      if (message.type == mx::proto::message_type::kRequestReceived || answer_probe(message, nullptr)) continue;
      if (handlers != nullptr && handlers->deliver && admits(message))
        detail::call_guarded(lines_, "a subscription", [&] { goes_on = handlers->deliver(message, in_snapshot); });
    }
  }
  lock.lock();
  has_due_ = !due_.empty();
  return index;
}

void LoopDriver::keep() {
  kept_by_this_thread = this;
  std::unique_lock lock(mutex_);
  for (Time asked_at;;) {
    const Time now = clock_.now();
    if (keeper_watches() || now >= keeper_needed_at()) turn();
    announce();
    const bool asks = !deserted_ && now >= core::after(std::max(rung_at_, asked_at), kIdleGrace);
    if (asks) asked_at = now;
    if (asks || keeper_has_work() || (deserted_ && !stepping_ && loop_has_work())) {
      run_off_loop(asks, lock);
    } else if (core_.ended()) {
      return;
    } else {
      sleep(lock);
    }
  }
}

void LoopDriver::run_off_loop(bool asks, std::unique_lock<detail::BriefMutex>& lock) {
  bool deserted = deserted_;
  {
    detail::Callbacks callbacks;
    callbacks.take_all(off_loop_);
    core::Fifo<detail::Line> lines = std::move(lines_due_);
    const auto handlers = handlers_;
    lock.unlock();
    const detail::Embedder::Span span(embedder_);
    write_lines(lines);
    run_callbacks(callbacks, nullptr);
    if (asks && handlers != nullptr && handlers->is_deserted) deserted = handlers->is_deserted();
    if (deserted) step();
  }
  lock.lock();
  deserted_ = deserted;
}

void LoopDriver::sleep(std::unique_lock<detail::BriefMutex>& lock) {
  keeper_at_ = keeper_needed_at();
  keeper_watching_ = keeper_watches();
  std::array<pollfd, 2> watched{{{keeper_bell_, POLLIN, 0}, {links_, POLLIN, 0}}};
  const nfds_t count = keeper_watching_ ? 2 : 1;
  const auto wait = std::chrono::ceil<milliseconds>(core::time_left(clock_.now(), keeper_at_));
  lock.unlock();
  ::poll(watched.data(), count, static_cast<int>(wait.count()));
  eventfd_t rings = 0;
  if (watched[0].revents != 0) eventfd_read(keeper_bell_, &rings);
  lock.lock();
  keeper_at_ = Time();
}

void LoopDriver::connect(std::span<const core::HostAndPort> targets, float timeout) {
  const Time deadline = detail::deadline_in(timeout);
  std::vector<ConnectionWrapper> attempts;
  for (const core::HostAndPort& target : targets) attempts.push_back(Locked(*this)->connect(target));
  const auto is_decided = [&](const ConnectionWrapper& attempt) { return core_.is_decided(attempt); };
  bool decided = attempts.empty();
  for (Time now; !decided && (now = clock_.now()) < deadline;) {
    {
      const Time until = std::min({deadline, embedder_.load()->pause(now), now + kIdleGrace});
      std::unique_lock lock(mutex_);
      ++off_loop_open_;
      announce();
      decided = turned_.wait_until(lock, until, [&] { return std::ranges::all_of(attempts, is_decided); });
      --off_loop_open_;
    }
    embedder_.load()->check();
  }
}

detail::FollowerPtr LoopDriver::off_loop(detail::FollowerPtr follower) {
  return std::make_shared<OffLoop>(std::move(follower));
}

bool LoopDriver::lacks_room(std::size_t bytes, float timeout, Duration waited) {
  const Locked core = look();
  if (core->has_room_for(bytes) || core->stopping() || !core->context().options.wait_for_room) return false;
  core->release();
  write_now();
  const Time now = core->read_clock();
  return !core->has_room_for(bytes) && now < core->room_deadline(now - waited, {.timeout = core::timeout_of(timeout)});
}

void LoopDriver::send(core::Draft& draft, core::Sending& sending, const detail::FollowerPtr& follower) {
  const Locked core(*this, Pace::kShared);
  check_open();
  core->check_own(sending.lane, sending.preferred);
  core->read_clock();
  core->complete(draft);
  submit(draft, sending, follower, core->has_room_for(draft.size()));
  OffLoop::count(*this, follower);
}

std::uint64_t LoopDriver::send_bare(const core::BareEvent& event) {
  check_process();
  std::unique_lock lock(mutex_);
  if (write_by_ == kNever) return 0;  // or else a write is on its way, and nobody has to be told of one more message
  const std::uint64_t id = core_.send_bare(event);
  if (core_.changed()) announce();
  return id;
}

void LoopDriver::query(const core::Draft& request, const core::Asking& asking, const detail::FollowerPtr& end) {
  const Locked core(*this, Pace::kShared);
  core->check_own(asking.lane, asking.preferred);
  check_open();
  start_query(request, asking, end);
  OffLoop::count(*this, end);
}

void LoopDriver::flush(float timeout, const detail::FollowerPtr& ticket) {
  const Locked core(*this);
  check_open();
  core->flush(follow(ticket), core::duration_of(timeout));
  OffLoop::count(*this, ticket);
}

void LoopDriver::note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) {
  if (acknowledged) defer("an `acknowledged` callback", std::move(acknowledged));
}

// The callbacks that the program is still owed are left for the steps that follow.
void LoopDriver::stop(Duration timeout) {
  if (const Locked core(*this); !core->stopping()) {
    core->begin_shutdown(timeout);
    core->take_no_more();
    stepping_ ? core->give_up_from(core->backlog().consumed() + begun_.exchange(kGivenUp)) : core->drop_backlog();
  }
  if (kept_by_this_thread == this) return;
  const std::lock_guard joining(join_mutex_);
  if (keeper_.joinable()) keeper_.join();
}

}  // namespace multiplexer::python
