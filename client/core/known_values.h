// What is known of the newest value of each retained key, for the keys that were heard last.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "client/core/time.h"
#include "client/core/trailer.h"

namespace multiplexer::core {

class KnownValues {
 public:
  // At least so many keys are remembered, and at most twice as many.
  static constexpr std::size_t kRememberedKeys = 2 << 20;
  static constexpr unsigned kSnapshotBits = 14;

  struct Value {
    std::uint64_t subject;  // the hash of type and key
    Time at;
    std::uint64_t id;
    std::uint64_t sender;
    std::uint32_t broker;  // the low half of its id
    Epoch epoch;
    std::uint16_t snapshot : kSnapshotBits;
    std::uint16_t has_epoch : 1;
    std::uint16_t is_cleared : 1;
  };
  static_assert(sizeof(Value) == 40);

  // Null for a key that is not known.
  const Value* find(std::uint64_t subject) const {
    for (const Generation& generation : generations_) {
      if (generation.index.empty()) continue;
      if (const std::uint32_t place = generation.index[generation.slot_of(subject)])
        return &generation.values[place - 1];
    }
    return nullptr;
  }

  void remember(const Value& value) {
    Generation& newest = generations_[0];
    if (2 * newest.values.size() == newest.index.size()) newest.grow();
    std::uint32_t& place = newest.index[newest.slot_of(value.subject)];
    if (place != 0) {
      newest.values[place - 1] = value;
      return;
    }
    newest.values.push_back(value);
    place = static_cast<std::uint32_t>(newest.values.size());
    if (place == kRememberedKeys) generations_[1] = std::exchange(newest, {});
  }

  void clear_snapshot_numbers() {
    for (Generation& generation : generations_) {
      for (Value& value : generation.values) value.snapshot = 0;
    }
  }

 private:
  struct Generation {
    // The one that has it, or else the free one where it belongs.
    std::size_t slot_of(std::uint64_t subject) const {
      const std::size_t mask = index.size() - 1;
      std::size_t slot = subject & mask;
      while (index[slot] != 0 && values[index[slot] - 1].subject != subject) slot = (slot + 1) & mask;
      return slot;
    }
    void grow() {
      index.assign(std::max<std::size_t>(64, 2 * index.size()), 0);
      for (std::uint32_t place = 0; place < values.size(); ++place) index[slot_of(values[place].subject)] = place + 1;
    }

    std::vector<Value> values;
    std::vector<std::uint32_t> index;  // of places in `values`, counted from 1; half full at most
  };

  std::array<Generation, 2> generations_;  // the first is being filled
};

}  // namespace multiplexer::core
