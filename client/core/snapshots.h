// Joins the brokers' snapshots of retained values into one: a broker keeps the value of a key that has since moved to
// another, and that must not come behind the newer one. It also says when all the snapshots are complete.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "client/core/conflater.h"
#include "client/core/subscription.h"
#include "client/core/trailer.h"

namespace multiplexer::core {

class Snapshots {
 public:
  // Of the keys of retained types that were heard last, at least so many are remembered, and at most twice as many.
  static constexpr std::size_t kRememberedKeys = 2 << 20;

  Snapshots(Context& context, Brokers& brokers, const Subscription& subscription, Conflater& conflater)
      : context_(context), brokers_(brokers), subscription_(subscription), conflater_(conflater) {}

  // From the broker's welcome, or a notice.
  void take_freshness(Connection& connection, const Freshness& freshness);
  // Of all the brokers that are connected now.
  void gather_types();
  // Its welcome or a PEER_STATUS has come.
  void expect_from(Connection& connection);

  bool has_types() const { return !types_.empty(); }
  // For a message that the program gets, and that came as it was sent.
  void note_live(const Connection& connection, const mx::proto::Envelope& message, std::optional<Epoch> epoch);
  // Whether the program is to get a retained value.
  bool admits(const Connection& connection, const mx::proto::Envelope& message, std::optional<Epoch> epoch,
              std::uint64_t stored_us);

  // After a turn's reads.
  void update() {
    if (is_open_) end_if_all_have_come();
  }
  void tell_complete(std::uint64_t handled) {
    if (handled < ends_at_) return;
    ends_at_ = UINT64_MAX;
    context_.tell(Event::SNAPSHOT_COMPLETE).arrivals_before = handled;
  }
  bool complete() const { return !is_open_ && ends_at_ == UINT64_MAX && all_have_come(); }

 private:
  struct Value {
    std::uint64_t id;
    std::uint64_t sender;
    Time at;
    std::uint32_t broker;  // the low half of its id
    std::uint32_t snapshot;
    std::optional<Epoch> epoch;
    bool is_cleared;
  };
  using Values = std::unordered_map<std::uint64_t, Value>;  // by the hash of type and key

  Value value_of(const Connection& connection, const mx::proto::Envelope& message, std::optional<Epoch> epoch,
                 Time at) const;
  // Null for a key that is not known.
  const Value* find(std::uint64_t subject) const;
  void remember(std::uint64_t subject, const Value& value);
  bool all_have_come() const;
  void end_if_all_have_come();

  Context& context_;
  Brokers& brokers_;
  const Subscription& subscription_;
  Conflater& conflater_;

  std::vector<std::uint32_t> types_;  // sorted
  std::array<Values, 2> newest_;      // the first is being filled
  std::uint32_t snapshot_ = 0;        // counts them
  bool is_open_ = false;
  std::uint64_t ends_at_ = UINT64_MAX;  // among the arrivals, until the program has been told
};

}  // namespace multiplexer::core
