// Decides which of a key's values is the newest.
#include "client/core/snapshots.h"

#include <algorithm>

namespace multiplexer::core {
namespace {

std::uint64_t subject_of(const mx::proto::Envelope& message) {
  const std::uint64_t of_type = id_for(message.type);
  return message.has_key ? mx::proto::xxh3(message.key) ^ of_type : ~of_type;
}

}  // namespace

void Snapshots::take_freshness(Connection& connection, const Freshness& freshness) {
  std::ranges::sort(*connection.freshness.emplace(freshness).mutable_latest_type());
  if (freshness.ends_snapshot()) connection.in_snapshot = false;
  gather_types();
}

void Snapshots::gather_types() {
  bool has_latest = false;
  types_.clear();
  for (const Connection& connection : brokers_.connections()) {
    if (!connection.freshness) continue;
    has_latest = has_latest || !connection.freshness->latest_type().empty();
    std::ranges::copy(connection.freshness->retained_type(), std::back_inserter(types_));
  }
  std::ranges::sort(types_);
  conflater_.set_on(has_latest);
}

void Snapshots::expect_from(Connection& connection) {
  if (!connection.freshness) return;
  connection.in_snapshot = true;
  ends_at_ = UINT64_MAX;
  if (std::exchange(is_open_, true) || ++snapshot_ >> KnownValues::kSnapshotBits == 0) return;
  known_.clear_snapshot_numbers();
  snapshot_ = 1;
}

bool Snapshots::all_have_come() const {
  const auto is_awaited = [](const Connection& connection) {
    return connection.live() ? connection.in_snapshot
                             : connection.phase() < Connection::Phase::kLive && connection.health.first;
  };
  return brokers_.live_count() > 0 && !subscription_.awaits_status() &&
         std::ranges::none_of(brokers_.connections(), is_awaited);
}

void Snapshots::end_if_all_have_come() {
  if (!all_have_come()) return;
  is_open_ = false;
  ends_at_ = context_.arrived;
  conflater_.keep_what_has_arrived();
}

Snapshots::Value Snapshots::value_of(const Connection& connection, const mx::proto::Envelope& message,
                                     std::optional<Epoch> epoch, Time at) const {
  return {.subject = subject_of(message),
          .at = at,
          .id = message.id,
          .sender = message.sender,
          .broker = static_cast<std::uint32_t>(connection.state().multiplexer_id),
          .epoch = epoch.value_or(0),
          .snapshot = snapshot_,
          .has_epoch = epoch.has_value(),
          .is_cleared = message.message.empty() && !message.has_batch};
}

void Snapshots::note_live(const Connection& connection, const mx::proto::Envelope& message,
                          std::optional<Epoch> epoch) {
  if (message.to == 0 && !message.has_override_rules && std::ranges::binary_search(types_, message.type))
    known_.remember(value_of(connection, message, epoch, context_.now));
}

bool Snapshots::admits(const Connection& connection, const mx::proto::Envelope& message, std::optional<Epoch> epoch,
                       std::uint64_t stored_us) {
  const Value value = value_of(connection, message, epoch, connection.clock().past_from_broker(stored_us));
  const Value* const known = known_.find(value.subject);
  if (known != nullptr && known->id == value.id && known->sender == value.sender) {
    if (known->snapshot == snapshot_) return false;  // it went through several brokers
  } else if (known != nullptr && known->broker != value.broker) {
    // A broker that was frozen stores an old message late, so the producer's own count comes first.
    const bool has_moved = known->sender == value.sender && known->has_epoch && epoch && known->epoch != value.epoch;
    if (has_moved ? value.epoch < known->epoch : value.at < known->at) return false;
  }
  // That a key was cleared is news only to a program that has a value for it.
  const bool is_news = !value.is_cleared || (known != nullptr && !known->is_cleared);
  known_.remember(value);
  return is_news;
}

}  // namespace multiplexer::core
