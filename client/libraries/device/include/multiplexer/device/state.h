// A device's states, its transitions and the one table that joins them. Any thread.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace multiplexer::device {

enum class State {
  IDLE,
  INITIALIZING_DEVICE,
  INITIALIZED,
  BINDING,
  BOUND,
  CONNECTING,
  DEVICE_READY,
  INITIALIZING_TASK,
  READY,
  RUNNING,
  RESETTING_TASK,
  RESETTING_DEVICE,
  EXITING,
  ERROR,
};

enum class Transition {
  INIT_DEVICE,
  COMPLETE_INIT,
  BIND,
  CONNECT,
  INIT_TASK,
  RUN,
  STOP,
  RESET_TASK,
  RESET_DEVICE,
  END,
  AUTO,
  ERROR_FOUND,
};

struct Edge {
  State from;
  Transition transition;
  State to;
};

// Every accepted transition except ERROR_FOUND, which leads from any state to ERROR.
inline constexpr auto EDGES = std::to_array<Edge>({
    {State::IDLE, Transition::INIT_DEVICE, State::INITIALIZING_DEVICE},
    {State::IDLE, Transition::END, State::EXITING},
    {State::INITIALIZING_DEVICE, Transition::COMPLETE_INIT, State::INITIALIZED},
    {State::INITIALIZED, Transition::BIND, State::BINDING},
    {State::INITIALIZED, Transition::RESET_DEVICE, State::RESETTING_DEVICE},
    {State::BINDING, Transition::AUTO, State::BOUND},
    {State::BOUND, Transition::CONNECT, State::CONNECTING},
    {State::BOUND, Transition::RESET_DEVICE, State::RESETTING_DEVICE},
    {State::CONNECTING, Transition::AUTO, State::DEVICE_READY},
    {State::DEVICE_READY, Transition::INIT_TASK, State::INITIALIZING_TASK},
    {State::DEVICE_READY, Transition::RESET_DEVICE, State::RESETTING_DEVICE},
    {State::INITIALIZING_TASK, Transition::AUTO, State::READY},
    {State::READY, Transition::RUN, State::RUNNING},
    {State::READY, Transition::RESET_TASK, State::RESETTING_TASK},
    {State::RUNNING, Transition::STOP, State::READY},
    {State::RESETTING_TASK, Transition::AUTO, State::DEVICE_READY},
    {State::RESETTING_DEVICE, Transition::AUTO, State::IDLE},
});

// Where `transition` leads from `from`; nothing if that state refuses it.
constexpr std::optional<State> next_state(State from, Transition transition) {
  if (transition == Transition::ERROR_FOUND) {
    return State::ERROR;
  }
  for (const Edge& edge : EDGES) {
    if (edge.from == from && edge.transition == transition) {
      return edge.to;
    }
  }
  return std::nullopt;
}

// True of the states that the device leaves by itself, with AUTO.
constexpr bool is_transient(State state) { return next_state(state, Transition::AUTO).has_value(); }

// "DEVICE READY" and "INIT_DEVICE".
std::string_view name(State state);
std::string_view name(Transition transition);

// Case, '_' and '-' do not matter: "InitDevice", "init-device" and "INIT_DEVICE" are one name.
// Throws std::invalid_argument, listing the names.
Transition parse_transition(std::string_view text);

}  // namespace multiplexer::device
