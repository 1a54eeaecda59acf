// Joins the brokers' snapshots of retained values into one: a broker keeps the value of a key that has since moved to
// another, and that must not come behind the newer one. It also says when all the snapshots are complete.
#pragma once

#include <optional>

#include "client/core/conflater.h"
#include "client/core/known_values.h"
#include "client/core/subscription.h"

namespace multiplexer::core {

class Snapshots {
 public:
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
  using Value = KnownValues::Value;

  Value value_of(const Connection& connection, const mx::proto::Envelope& message, std::optional<Epoch> epoch,
                 Time at) const;
  bool all_have_come() const;
  void end_if_all_have_come();

  Context& context_;
  Brokers& brokers_;
  const Subscription& subscription_;
  Conflater& conflater_;

  std::vector<std::uint32_t> types_;  // sorted
  // It outlasts a snapshot: any broker that is reached later may bring an older value.
  KnownValues known_;
  std::uint16_t snapshot_ = 0;  // counts them
  bool is_open_ = false;
  std::uint64_t ends_at_ = UINT64_MAX;  // among the arrivals, until the program has been told
};

}  // namespace multiplexer::core
