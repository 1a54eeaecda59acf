// Runs a core inside an event loop that is not ours, which watches two descriptors and calls step(). Any thread may
// send or ask, under one mutex, and no call but connect() and the shutdown waits.
//
// A keeper thread sleeps while the loop does its part. It runs the turns that a blocked loop is late for, and all of
// them while somebody waits who is not on the loop. It also writes the log.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/api/brief_mutex.h"
#include "client/api/driver.h"

namespace multiplexer::python {

class LoopDriver final : public detail::Driver {
 public:
  struct Handlers {
    // Returns false to end the step. `in_snapshot`: the step began before the snapshot was complete.
    std::function<bool(const MessageView&, bool in_snapshot)> deliver;
    // On the keeper, when the loop has left its work lying. If the loop is gone for good, the keeper makes the steps.
    std::function<bool()> is_deserted;
  };

  static std::shared_ptr<LoopDriver> start(std::uint32_t peer_type, const ClientOptions& options,
                                           detail::Embedder& embedder);
  LoopDriver(std::uint32_t peer_type, const ClientOptions& options);
  ~LoopDriver() override;

  std::pair<int, int> descriptors() const { return {links_, loop_bell_}; }
  void set_handlers(Handlers handlers);
  // Runs a turn, the callbacks that are due, and a bounded number of messages. Returns whether more is in hand.
  bool step();
  bool stepping() {
    const Locked core = look();
    return stepping_;
  }
  // Keeps messages back.
  void set_paused(bool paused);
  // The program has messages in a queue, where no newer ones replace them. Under `latest` it gets no more meanwhile.
  void set_queueing(bool queueing);

  // Tells the sender of a message that the program has not taken.
  void give_up(const MessageView& message) { Locked(*this, detail::Pace::kShared)->inbox().give_up(message); }

  void connect(std::span<const core::HostAndPort> targets, float timeout);
  // Its callbacks then run on the keeper, and do not depend on the loop.
  detail::FollowerPtr off_loop(detail::FollowerPtr follower);
  // Whether a send that has waited for `waited` should go on waiting, since the client holds max_held_bytes.
  bool lacks_room(std::size_t bytes, float timeout, core::Duration waited);
  void send(core::Draft& draft, core::Sending& sending, const detail::FollowerPtr& follower) override;
  std::uint64_t send_bare(const core::BareEvent& event) override;
  void query(const core::Draft& request, const core::Asking& asking, const detail::FollowerPtr& end);
  void flush(float timeout, const detail::FollowerPtr& ticket);

  void check_may_wait(const char* call) const override;
  void note_acknowledged(BasicClient::AcknowledgedCallback acknowledged) override;

 private:
  struct OffLoop;
  static constexpr std::size_t kGivenUp = SIZE_MAX / 2;

  void enter() override { mutex_.lock(); }
  void leave(detail::Pace pace) override;
  void stop(core::Duration timeout) override;
  void note_abandoned() override {}

  // Under the lock.
  void turn();
  void write_now();
  void announce();
  bool keeps_back() const { return paused_ || (queueing_ && core_.conflater().is_on()); }
  bool gives_messages() const { return !core_.backlog().empty() && !keeps_back() && !core_.stopping(); }
  bool loop_has_work() const { return !callbacks_.empty() || has_due_ || gives_messages(); }
  bool keeper_watches() const { return off_loop_open_ != 0 || deserted_ || core_.stopping(); }
  bool keeper_has_work() const { return !off_loop_.empty() || !lines_due_.empty(); }
  core::Time keeper_needed_at() const;
  std::size_t run_program(std::span<const MessageView> messages, std::unique_lock<detail::BriefMutex>& lock);

  // The keeper.
  void keep();
  void run_off_loop(bool asks, std::unique_lock<detail::BriefMutex>& lock);
  void sleep(std::unique_lock<detail::BriefMutex>& lock);

  const int links_;
  const int loop_bell_;
  const int keeper_bell_;

  detail::BriefMutex mutex_;
  // Under it.
  std::shared_ptr<const Handlers> handlers_;
  detail::Callbacks off_loop_;
  std::size_t off_loop_open_ = 0;
  std::condition_variable_any turned_;
  core::Time turned_at_;
  core::Time write_by_ = core::kNever;
  core::Time rung_at_ = core::kNever;  // the loop's bell, which no step has answered
  core::Time keeper_at_;               // when it wakes; the earliest of times while it is awake
  bool keeper_watching_ = false;
  bool wrote_since_turn_ = false;
  bool paused_ = false;
  bool queueing_ = false;
  bool deserted_ = false;
  bool stepping_ = false;
  bool has_due_ = false;

  // How many messages the step under way has begun on; kGivenUp or more once a shutdown has refused the others.
  std::atomic<std::size_t> begun_ = 0;
  detail::Callbacks due_;  // of the thread in step()
  std::mutex join_mutex_;
  std::thread keeper_;
};

}  // namespace multiplexer::python
