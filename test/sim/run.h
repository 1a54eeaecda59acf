// One seeded run: random peers, faults and thread schedules against a whole broker, and then a calm and a stop.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mx::sim {

// How often each kind of thing happened, by name.
using Tally = std::map<std::string, std::uint64_t>;

// Throws std::logic_error with what went wrong. The same seed gives the same run.
void run_seed(std::uint64_t seed, Tally& tally);

}  // namespace mx::sim
