// The names of states and transitions. Any thread.
#include "multiplexer/device/state.h"

#include <fmt/format.h>

#include <cctype>
#include <stdexcept>
#include <string>

namespace multiplexer::device {
namespace {

constexpr auto STATE_NAMES = std::to_array<std::string_view>(
    {"IDLE", "INITIALIZING DEVICE", "INITIALIZED", "BINDING", "BOUND", "CONNECTING", "DEVICE READY",
     "INITIALIZING TASK", "READY", "RUNNING", "RESETTING TASK", "RESETTING DEVICE", "EXITING", "ERROR"});
static_assert(STATE_NAMES.size() == static_cast<std::size_t>(State::ERROR) + 1);

constexpr auto TRANSITION_NAMES =
    std::to_array<std::string_view>({"INIT_DEVICE", "COMPLETE_INIT", "BIND", "CONNECT", "INIT_TASK", "RUN", "STOP",
                                     "RESET_TASK", "RESET_DEVICE", "END", "AUTO", "ERROR_FOUND"});
static_assert(TRANSITION_NAMES.size() == static_cast<std::size_t>(Transition::ERROR_FOUND) + 1);

std::string without_spelling(std::string_view text) {
  std::string letters;
  for (const char letter : text) {
    if (letter != '_' && letter != '-') {
      letters += static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    }
  }
  return letters;
}

}  // namespace

std::string_view name(State state) { return STATE_NAMES.at(static_cast<std::size_t>(state)); }

std::string_view name(Transition transition) { return TRANSITION_NAMES.at(static_cast<std::size_t>(transition)); }

Transition parse_transition(std::string_view text) {
  for (std::size_t index = 0; index < TRANSITION_NAMES.size(); ++index) {
    if (without_spelling(TRANSITION_NAMES.at(index)) == without_spelling(text)) {
      return static_cast<Transition>(index);
    }
  }
  throw std::invalid_argument(
      fmt::format("{:?} is no transition; there are {}", text, fmt::join(TRANSITION_NAMES, ", ")));
}

}  // namespace multiplexer::device
