#include "control/process/values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <sched.h>

#include <cmath>
#include <stdexcept>

namespace mx::control {

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t count = 0;
  if (absl::SimpleAtoi(std::string(text), &count) && count >= least && count <= most) return count;
  throw std::invalid_argument(fmt::format("expected a whole number from {} to {}", least, most));
}

dataplane::Duration parse_seconds(std::string_view text) {
  double seconds = 0;
  if (absl::SimpleAtod(std::string(text), &seconds) && std::isfinite(seconds) && seconds <= 1e9) {
    return dataplane::from_seconds(std::max(seconds, 0.0));
  }
  throw std::invalid_argument("expected a number of seconds up to 1000000000, such as 0.5");
}

std::uint64_t parse_size(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789. "), text.size());
  std::string unit = absl::AsciiStrToUpper(std::string(text.substr(digits)));
  const std::size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit.front()) + 1;
  if (power > 0) unit.erase(0, 1);
  double number = 0;
  if (!absl::SimpleAtod(std::string(text.substr(0, digits)), &number) ||
      !(unit.empty() || unit == "B" || (power > 0 && (unit == "I" || unit == "IB")))) {
    throw std::invalid_argument("expected a number of bytes, with or without a unit such as KiB, MiB or GiB");
  }
  const double bytes = number * std::pow(unit == "B" ? 1000 : 1024, power);
  if (bytes >= static_cast<double>(least) && bytes <= static_cast<double>(most)) return std::llround(bytes);
  throw std::invalid_argument(fmt::format("expected from {} to {} bytes", least, most));
}

std::vector<unsigned> parse_cpus(std::string_view text) {
  std::vector<unsigned> cpus;
  const std::string list(text);
  for (const absl::string_view range : absl::StrSplit(list, ',')) {
    const std::size_t dash = range.find('-');
    unsigned first = 0;
    unsigned last = 0;
    if (!absl::SimpleAtoi(range.substr(0, dash), &first) || !absl::SimpleAtoi(range.substr(dash + 1), &last) ||
        first > last || last >= CPU_SETSIZE) {
      throw std::invalid_argument(fmt::format("expected a list such as 2-5,8 of CPUs below {}", CPU_SETSIZE));
    }
    for (unsigned cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace mx::control
