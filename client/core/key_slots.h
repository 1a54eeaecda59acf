// Which connection carries which keys. Every key, and every type for messages that have none, falls in one of 64 slots,
// and a slot is on one connection at a time. The outbox looks here, and the mover decides.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <list>
#include <unordered_set>

#include "client/core/connection.h"
#include "client/core/trailer.h"
#include "proto/bounds.h"

namespace multiplexer::core {

using SlotSet = std::uint64_t;

// The same for all of one producer's messages that keep their order. Most keys are short, and a call would cost them
// more than the hash.
[[gnu::always_inline]] inline std::uint64_t subject_hash(std::uint64_t producer, std::uint32_t type,
                                                         const std::string_view* key) {
  const auto mix = [](std::uint64_t value) {
    value *= 0x9E3779B97F4A7C15;
    return (value ^ value >> 32) * 0xBF58476D1CE4E5B9;
  };
  if (key == nullptr) return mix(producer ^ type);
  const std::size_t size = key->size();
  if (size < 4 || size > 16) return mix(producer ^ mx::proto::xxh3(*key));
  const auto at = [&](std::size_t offset) {
    std::uint32_t word = 0;
    std::memcpy(&word, key->data() + offset, sizeof word);
    return std::uint64_t{word};
  };
  const std::size_t inner = size / 8 * 4;  // with the two ends, these cover every byte
  return mix(mix(producer ^ (at(0) << 32 | at(inner))) + size +
             (at(size - 4 - inner) << 32 | at(size - 4)) * 0x94D049BB133111EB);
}

// The slots of one connection.
struct Path {
  Connection* connection = nullptr;  // null once it has ended, while the marker is still on its way
  SlotSet slots = 0;
  SlotSet moving = 0;  // their messages wait in `held`
  WaitingQueue held;

  // The mover's, about the last marker.
  enum class Wait : std::uint8_t { kNone, kTrial, kReturn, kLeave };
  struct Consumer {
    std::uint64_t id;
    std::uint64_t consumed = UINT64_MAX;
  };
  Wait wait = Wait::kNone;
  std::uint64_t marker = 0;
  std::uint64_t multiplexer_id = 0;
  SlotSet marked = 0;  // those that had messages ahead of it
  bool answered = false;
  std::vector<Consumer> awaited;
  Time marked_at;
  Time ask_at = kNever;
  Time give_up_at = kNever;
  Time retry_at;
};

class KeySlots {
 public:
  static constexpr unsigned kSlots = 64;

  explicit KeySlots(std::uint64_t producer) : producer_(producer), epoch_field_(producer, 0) {}

  // Until a client is given a second broker, its keys are not told apart and its events carry no epoch.
  bool several() const { return several_; }
  void note_several() {
    if (!std::exchange(several_, true) && used != 0) used = ~SlotSet{0};
  }

  // All keys share the first slot, and so one order.
  bool as_one() const { return slot_mask_ == 0; }
  void join_all() { slot_mask_ = 0; }

  [[gnu::always_inline]] unsigned use(std::uint32_t type, const std::string_view* key) {
    const unsigned slot = several_ ? (subject_hash(producer_, type, key) >> 58) & slot_mask_ : 0;
    used |= SlotSet{1} << slot;
    return slot;
  }
  // Null while the slot is moving, or has no path.
  Connection* connection(unsigned slot) const { return connections_[slot]; }
  Path* path_of(unsigned slot) {
    const auto found = std::ranges::find_if(paths, [&](const Path& path) { return (path.slots >> slot & 1) != 0; });
    return found != paths.end() ? &*found : nullptr;
  }
  SlotSet unplaced() const {
    SlotSet slots = ~SlotSet{0};
    for (const Path& path : paths) slots &= ~path.slots;
    return slots;
  }

  void place(SlotSet slots, Connection* connection) {
    if (slots == 0) return;
    for (Path& path : paths) {
      path.slots &= ~slots;
      path.moving &= ~slots;
    }
    if (connection != nullptr) {
      const auto found = std::ranges::find(paths, connection, &Path::connection);
      (found != paths.end() ? *found : paths.emplace_back(Path{.connection = connection})).slots |= slots;
    }
    point(slots, connection);
  }
  void hold(Path& path, SlotSet slots) {
    path.moving |= slots;
    point(slots, nullptr);
  }

  const EpochField& epoch_field() const { return epoch_field_; }
  void begin_epoch() {
    if (epoch_ != UINT16_MAX) epoch_field_ = EpochField(producer_, ++epoch_);
  }

  // The last that events were addressed to, whom no rule tells a broker of.
  void note_addressee(std::uint64_t id) {
    if (std::exchange(last_addressee_, id) == id || !addressees[0].insert(id).second) return;
    if (addressees[0].size() < mx::proto::kMaxMarkerAddressees / 2) return;
    addressees[1] = std::exchange(addressees[0], {});
  }

  std::list<Path> paths;
  SlotSet used = 0;  // those that have had a message since their last marker
  std::array<std::unordered_set<std::uint64_t>, 2> addressees;

 private:
  void point(SlotSet slots, Connection* connection) {
    for (; slots != 0; slots &= slots - 1) connections_[std::countr_zero(slots)] = connection;
  }

  const std::uint64_t producer_;
  bool several_ = false;
  unsigned slot_mask_ = kSlots - 1;
  EpochField epoch_field_;
  Epoch epoch_ = 0;
  std::uint64_t last_addressee_ = 0;
  std::array<Connection*, kSlots> connections_{};
};

}  // namespace multiplexer::core
