// The state machine of a device. run() occupies the device's thread; everything else is for any thread.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "multiplexer/device/state.h"

namespace multiplexer::device {

// What run() throws when ERROR was reached by ERROR_FOUND and not by an exception.
class ErrorStateException : public std::runtime_error {
 public:
  ErrorStateException() : std::runtime_error("Device transitioned to error state") {}
};

class StateMachine {
 public:
  using Listener = std::function<void(State)>;

  // What the machine's owner does at its three fixed points. Each may be empty.
  struct Actions {
    // A transition was accepted. Runs on the requester's thread and under the machine's lock: it must not block, and
    // may use the machine only through the calls marked lock-free.
    std::function<void(Transition)> interrupt;
    // The state is about to be entered, and nobody has been told yet.
    std::function<void(State)> prepare;
    // The state's work. AUTO follows it where the state has one and nothing else is pending.
    std::function<void(State)> work;
  };

  explicit StateMachine(Actions actions = {}) : actions_(std::move(actions)) {}

  // Runs from IDLE to EXITING, once. In ERROR it throws the action's exception, or else ErrorStateException.
  void run();

  // Requests a transition. False, with a log line, if the state refuses it or another is pending; ERROR_FOUND is
  // never refused. `settled` hears, on the device's thread, the first state after it that is not transient.
  bool change_state(Transition transition, Listener settled = {});
  // The same, but a refusal is a std::logic_error that says why.
  void change_state_or_throw(Transition transition, Listener settled = {});
  // Requests `transition` only if the machine is in `from` with nothing pending. Logs nothing.
  bool change_state_from(State from, Transition transition);

  // Lock-free.
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool new_state_pending() const { return pending_.load() != NOTHING; }
  [[nodiscard]] std::optional<Transition> pending() const;
  [[nodiscard]] std::uint64_t transitions_accepted() const { return accepted_; }

  // Tells the work of a transient state, which no transition can cut short, that the device is on its way to EXITING.
  void announce_shutdown() { shutting_down_ = true; }
  [[nodiscard]] bool shutting_down() const { return shutting_down_; }

  // True after the whole duration, false as soon as a transition is pending.
  bool wait_for(std::chrono::duration<double> duration);
  void wait_for_transition();

  // `listener` hears each state, IDLE at the start included, on the device's thread and before the state's work.
  // It may request a transition. After unsubscribe() it is neither running nor called; a listener may call neither.
  std::uint64_t subscribe(Listener listener);
  void unsubscribe(std::uint64_t subscription);

 private:
  static constexpr int NOTHING = -1;

  std::optional<std::string> request(Transition transition, Listener settled);
  void accept(Transition transition, Listener settled);
  void advance();
  void announce(State state);

  const Actions actions_;
  std::atomic<bool> shutting_down_{false};

  // Written under mutex_.
  std::mutex mutex_;
  std::condition_variable requested_;
  std::atomic<State> state_{State::IDLE};
  std::atomic<int> pending_{NOTHING};
  std::atomic<std::uint64_t> accepted_{0};
  std::vector<Listener> awaiting_entry_;
  bool started_ = false;

  // The device's thread only.
  std::vector<Listener> awaiting_rest_;

  std::mutex listeners_mutex_;
  std::map<std::uint64_t, Listener> listeners_;
  std::uint64_t last_subscription_ = 0;
};

}  // namespace multiplexer::device
