// The consumer's half of confirmed sends: gathers what it owes each producer, and sends it.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "client/core/outbox.h"

namespace multiplexer::core {

using NumberPairs = std::pmr::vector<std::uint64_t>;  // (first, count)

inline void append_number(NumberPairs& pairs, std::uint64_t number) {
  if (!pairs.empty() && pairs[pairs.size() - 2] + pairs.back() == number) {
    ++pairs.back();
  } else {
    pairs.insert(pairs.end(), {number, 1});
  }
}

class Confirmer {
 public:
  Confirmer(Context& context, Outbox& outbox) : context_(context), outbox_(outbox) {}

  // The way that a producer's batch came is the way known to lead back to it.
  void note_route(std::uint64_t producer, const ConnectionWrapper& connection);
  void owe(std::uint64_t producer, std::uint64_t number, Confirmed outcome);
  void send_owed();
  void check_time();
  std::size_t owed() const { return owed_count_; }

 private:
  Context& context_;
  Outbox& outbox_;
  std::pmr::unordered_map<std::uint64_t, std::pmr::vector<NumberPairs>> owed_{&context_.memory};  // by Confirmed
  std::unordered_map<std::uint64_t, ConnectionWrapper> routes_;
  std::size_t owed_count_ = 0;
  Time send_by_ = kNever;
  Confirmation message_;  // kept for its buffers, as is the next
  std::string payload_;
};

}  // namespace multiplexer::core
