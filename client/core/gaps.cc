// Writes the loss notices.
#include "client/core/gaps.h"

#include "client/core/draft.h"
#include "proto/bounds.h"

namespace multiplexer::core {

void TypeList::add_other(std::uint32_t type) {
  last_ = type;
  if (types_.size() <= mx::proto::kMaxLossTypes && std::ranges::count(types_, type) == 0) types_.push_back(type);
}

void TypeList::write_to(LossNotice& notice) const {
  if (types_.size() <= mx::proto::kMaxLossTypes) notice.mutable_type()->Add(types_.begin(), types_.end());
}

void Gaps::tell(LossNotice notice, const ConnectionWrapper& connection) {
  notice.set_multiplexer_id(connection.multiplexer_id());
  Notice& told = context_.tell(Event::LOST);
  told.connection = connection;
  told.count = notice.dropped();
  told.loss = std::make_shared<LossNotice>(std::move(notice));
}

void Gaps::take_notice(const Connection& connection, std::string_view payload) {
  LossNotice notice;
  if (!parse_payload(payload, notice)) return;
  context_.log(LogLevel::kWarning, kLossTopic, [&] {
    return connection.name() + " dropped " + std::to_string(notice.dropped()) + " messages: " +
           (notice.cause() == LossNotice::EXPIRED ? "they waited too long for this client"
                                                  : "this client reads too slowly");
  });
  tell(std::move(notice), connection.wrapper());
}

void Gaps::tell(Tally& tally, LossNotice::Cause cause, const ConnectionWrapper& connection) {
  LossNotice notice;
  notice.set_cause(cause);
  notice.set_dropped(std::exchange(tally.count, 0));
  notice.set_total(tally.total);
  std::exchange(tally.types, {}).write_to(notice);
  notice.set_since_us(context_.clock.microseconds_since_1970());
  notice.set_until_us(notice.since_us());
  tell(std::move(notice), connection);
}

void Gaps::tell_tallies(const Connection& connection) {
  if (const std::uint64_t count = overtaken.count; count != 0) {
    tell(overtaken, LossNotice::OVERTAKEN, connection.wrapper());
    context_.log(LogLevel::kWarning, kLossTopic, [&] {
      return "discarded " + std::to_string(count) + " events from " + connection.name() +
             ": newer ones of their keys have come through another broker";
    });
  }
  if (const std::uint64_t count = turned_away.count; count != 0) {
    tell(turned_away, LossNotice::TURNED_AWAY, {});
    context_.log(LogLevel::kWarning, kLossTopic, [&] {
      return "turned away " + std::to_string(count) + " messages from " + connection.name() + ": too much is unread";
    });
  }
}

LossNotice Gaps::notice_of(const Outage& outage) const {
  LossNotice notice;
  notice.set_cause(LossNotice::CONNECTION_LOST);
  notice.set_since_us(outage.since_us);
  received.write_to(notice);
  return notice;
}

void Gaps::connection_lost(const Connection& connection, bool was_live) {
  const HostAndPort target = canonical(connection.state().target);
  if (!was_live) {
    if (const auto outage = outages_.find(target); outage != outages_.end())
      outage->second.known_down_at = context_.now;
    return;
  }
  const std::uint64_t quiet_us = (context_.now - connection.heard_at()) / std::chrono::microseconds(1);
  const bool orderly = connection.health.leaving && (connection.health.finished || !connection.takes_markers());
  const Outage& outage =
      outages_[target] = {context_.clock.microseconds_since_1970() - quiet_us, orderly, connection.heard_at()};
  if (!orderly) tell(notice_of(outage), connection.wrapper());
}

void Gaps::end_outage(const HostAndPort& target) {
  const auto ended = outages_.extract(target);
  if (ended.empty() || ended.mapped().orderly) return;
  LossNotice notice = notice_of(ended.mapped());
  notice.set_until_us(context_.clock.microseconds_since_1970());
  tell(std::move(notice), {});
}

// Producers that return to a broker leave it alone for a while, or it keeps what they send. So a consumer that is back
// in time has missed nothing of theirs.
void Gaps::connection_up(const Connection& connection, const WelcomeMessage& welcome) {
  const auto ended = outages_.extract(canonical(connection.state().target));
  if (ended.empty()) return;
  const Outage& outage = ended.mapped();
  const bool in_time = context_.now - outage.known_down_at <= duration_of(REJOIN_SECONDS);
  if (outage.orderly && in_time && !welcome.has_served_others()) return;
  LossNotice notice = notice_of(outage);
  notice.set_until_us(context_.clock.microseconds_since_1970());
  tell(std::move(notice), connection.wrapper());
}

}  // namespace multiplexer::core
