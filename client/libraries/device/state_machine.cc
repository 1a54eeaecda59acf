// Accepts transitions from any thread and walks through the states on the device's thread.
#include "multiplexer/device/state_machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "client/libraries/flow/deadline.h"
#include "multiplexer/device/log.h"

namespace multiplexer::device {

void StateMachine::run() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(started_, true)) {
      throw std::logic_error("a device's state machine runs once");
    }
  }
  log(Severity::STATE, "Starting the state machine --> IDLE");
  std::exception_ptr failure;
  for (bool first = true;; first = false) {
    try {
      if (!first) {
        advance();
      }
      const State current = state_;
      announce(current);
      if (current == State::ERROR || (current == State::EXITING && !new_state_pending())) {
        break;
      }
      if (actions_.work) {
        actions_.work(current);
      }
      change_state_from(current, Transition::AUTO);
    } catch (...) {
      failure = failure ? failure : std::current_exception();
      if (state_ == State::ERROR) {
        break;
      }
      change_state(Transition::ERROR_FOUND);
    }
  }
  log(Severity::STATE, "Exiting the state machine");
  if (failure) {
    std::rethrow_exception(failure);
  }
  if (state_ == State::ERROR) {
    throw ErrorStateException();
  }
}

void StateMachine::advance() {
  wait_for_transition();
  const State from = state_;
  const auto target = [&] { return next_state(from, static_cast<Transition>(pending_.load())).value_or(State::ERROR); };
  if (actions_.prepare) {
    actions_.prepare(target());
  }
  {
    // The target is read again because ERROR_FOUND may have overtaken the transition meanwhile.
    const std::lock_guard lock(mutex_);
    state_ = target();
    pending_ = NOTHING;
    std::move(awaiting_entry_.begin(), awaiting_entry_.end(), std::back_inserter(awaiting_rest_));
    awaiting_entry_.clear();
  }
  log(Severity::STATE, fmt::format("{} ---> {}", name(from), name(state())));
}

void StateMachine::announce(State state) {
  if (!is_transient(state)) {
    for (const Listener& settled : std::exchange(awaiting_rest_, {})) {
      settled(state);
    }
  }
  const std::lock_guard lock(listeners_mutex_);
  for (const auto& entry : listeners_) {
    entry.second(state);
  }
}

std::optional<std::string> StateMachine::request(Transition transition, Listener settled) {
  std::string refusal;
  {
    const std::lock_guard lock(mutex_);
    if (transition != Transition::ERROR_FOUND && new_state_pending()) {
      refusal =
          fmt::format("Transition {} incoming, but another state transition is already ongoing.", name(transition));
    } else if (!next_state(state_, transition)) {
      std::string from(name(state()));
      std::replace(from.begin(), from.end(), ' ', '_');
      refusal = fmt::format("No transition from state {} on transition {}", from, name(transition));
    } else {
      accept(transition, std::move(settled));
      return std::nullopt;
    }
  }
  log(Severity::STATE, refusal);
  return refusal;
}

void StateMachine::accept(Transition transition, Listener settled) {
  pending_ = static_cast<int>(transition);
  ++accepted_;
  if (settled) {
    awaiting_entry_.push_back(std::move(settled));
  }
  if (actions_.interrupt) {
    actions_.interrupt(transition);
  }
  requested_.notify_all();
}

bool StateMachine::change_state(Transition transition, Listener settled) {
  return !request(transition, std::move(settled));
}

void StateMachine::change_state_or_throw(Transition transition, Listener settled) {
  if (const auto refusal = request(transition, std::move(settled))) {
    throw std::logic_error(*refusal);
  }
}

bool StateMachine::change_state_from(State from, Transition transition) {
  const std::lock_guard lock(mutex_);
  if (state_ != from || new_state_pending() || !next_state(from, transition)) {
    return false;
  }
  accept(transition, {});
  return true;
}

std::optional<Transition> StateMachine::pending() const {
  const int transition = pending_;
  return transition == NOTHING ? std::nullopt : std::optional(static_cast<Transition>(transition));
}

bool StateMachine::wait_for(std::chrono::duration<double> duration) {
  std::unique_lock lock(mutex_);
  // The count catches a transition that began and ended while a thread other than the device's slept here.
  const std::uint64_t before = accepted_;
  return !requested_.wait_until(lock, flow::deadline_after(std::max(0.0, duration.count())),
                                [&] { return new_state_pending() || accepted_ != before || state_ == State::ERROR; });
}

void StateMachine::wait_for_transition() { wait_for(std::chrono::duration<double>::max()); }

std::uint64_t StateMachine::subscribe(Listener listener) {
  const std::lock_guard lock(listeners_mutex_);
  listeners_.emplace(++last_subscription_, std::move(listener));
  return last_subscription_;
}

void StateMachine::unsubscribe(std::uint64_t subscription) {
  const std::lock_guard lock(listeners_mutex_);
  listeners_.erase(subscription);
}

}  // namespace multiplexer::device
