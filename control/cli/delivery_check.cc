#include "control/cli/delivery_check.h"

#include <fmt/core.h>

#include "control/cli/output.h"
#include "proto/reserved.h"

namespace mx::cli {
namespace {

std::string cause_of(const multiplexer::DeliveryError& report, const Names& names) {
  if (report.has_failed_to()) return fmt::format("instance {} is not connected, or is full", report.failed_to());
  std::string types;
  for (const std::uint32_t type : report.failed_type()) types += (types.empty() ? "" : ", ") + names.peers.name(type);
  if (!types.empty()) return "no peer of type " + types + " took it";
  return report.is_known_type() ? "its type has no rule, or this peer type may not send it"
                                : "the broker's rules do not have its type";
}

}  // namespace

void DeliveryCheck::send_through_all(const multiplexer::MultiplexerMessage& message, double timeout) {
  constexpr std::size_t kRemembered = 65536;  // far more than can be on their way
  unreported_copies_[message.id()] = session_.client().connections_count();
  latest_ids_.push_back(message.id());
  if (latest_ids_.size() > kRemembered) {
    unreported_copies_.erase(latest_ids_.front());
    latest_ids_.pop_front();
  }
  ++*unwritten_;
  session_.client().send_all_serialized(
      message.SerializeAsString(), message.id(), message.type(), static_cast<float>(timeout),
      [unwritten = unwritten_](unsigned written) { *unwritten -= std::min(written, 1U); });
}

std::uint64_t DeliveryCheck::unsent() const {
  if (!latest_ids_.empty()) return *unwritten_;  // the client counts each copy
  return session_.client().dropped() + session_.client().held_for_a_connection();
}

void DeliveryCheck::handle(const Event& event) {
  if (!event.message || event.message->type() != proto::message_type::kDeliveryError) return;
  const auto report = multiplexer::parse_message<multiplexer::DeliveryError>(*event.message);
  if (!latest_ids_.empty()) {
    const auto copies = unreported_copies_.find(report.packet_id());
    if (copies == unreported_copies_.end()) return;
    if (copies->second > 1) return void(--copies->second);
    unreported_copies_.erase(copies);
  }
  ++reported_;
  complain_once(cause_of(report, names_));
}

void DeliveryCheck::complain_once(const std::string& cause) {
  if (causes_.insert(cause).second) complain("a message was not delivered: " + cause);
}

void DeliveryCheck::poll() {
  while (session_.has_event()) {
    if (const auto event = session_.next(kNever)) handle(*event);
  }
  if (session_.client().dropped() > 0 && unsent() > 0) complain_once("no broker took it in time");
}

// A broker holds a sender for its rates or for a slow reader, and sockets take in many seconds of that.
bool DeliveryCheck::await_routing() {
  constexpr double kSecondsBetweenLooks = 0.1;
  session_.leave_routing_behind_output();
  for (Deadline deadline = session_.answer_deadline(); !interrupted();) {
    const std::optional<Event> event = session_.next(std::min(deadline, deadline_in(kSecondsBetweenLooks)));
    if (event && event->kind == Event::Kind::kRoutingAcknowledged) return true;
    if (event) handle(*event);
    if (session_.brokers_are_speaking()) deadline = session_.answer_deadline();
    if (!event && has_passed(deadline)) break;
  }
  return false;
}

int DeliveryCheck::finish(std::uint64_t sent) {
  const bool is_routed = await_routing();
  const std::uint64_t lost = unsent();
  if (lost > 0) complain(fmt::format("{} of {} messages never reached a broker", lost, sent));
  if (reported_ > 0 && sent > 1) complain(fmt::format("{} of {} messages were not delivered", reported_, sent));
  if (!is_routed && !interrupted()) complain("no broker said within --timeout that it had routed everything");
  return is_routed && lost + reported_ == 0 ? kSucceeded : kFailed;
}

}  // namespace mx::cli
