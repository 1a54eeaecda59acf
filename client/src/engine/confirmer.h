// The consumer's half of confirmed sends: gathers what it owes each producer, and sends it. Under the engine's lock.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "client/src/engine/poller.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::detail {

class Engine;

// Adds a number to a list of (first, count) pairs.
inline void append_number(std::vector<std::uint64_t>& pairs, std::uint64_t number) {
  if (!pairs.empty() && pairs[pairs.size() - 2] + pairs.back() == number) {
    ++pairs.back();
  } else {
    pairs.insert(pairs.end(), {number, 1});
  }
}

class Confirmer {
 public:
  explicit Confirmer(Engine& engine);

  // The way that a producer's batch came is the way known to lead back to it.
  void note_route(std::uint64_t producer, const ConnectionWrapper& connection);
  void owe(std::uint64_t producer, std::uint64_t number, Confirmed outcome);
  void send_owed();
  std::size_t owed() const { return owed_count_; }

 private:
  using Pairs = std::array<std::vector<std::uint64_t>, 3>;  // by Confirmed

  Engine& engine_;
  std::unordered_map<std::uint64_t, Pairs> owed_;
  std::unordered_map<std::uint64_t, ConnectionWrapper> routes_;
  std::size_t owed_count_ = 0;
  Timer timer_;
};

}  // namespace multiplexer::detail
