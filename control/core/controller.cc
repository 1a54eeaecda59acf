#include "control/core/controller.h"

#include "control/core/access.h"
#include "proto/reserved.h"

namespace mx::control {
namespace {

// A connection's control requests: this many at once, and then one in each interval.
constexpr int kRequestBurst = 1000;
constexpr Duration kRequestInterval = std::chrono::milliseconds(5);

}  // namespace

Controller::Controller(dataplane::SharedState& shared, Scheduler& scheduler, const Policy& policy,
                       std::shared_ptr<const LoadedRules> rules, RulesReader reader, Task on_quit)
    : context_{shared, scheduler, policy, std::move(rules)},
      rules_(context_, std::move(reader), [this] { on_new_rules(); }),
      admission_(context_, std::bind_front(&Controller::on_peer_event, this)),
      stop_(context_, std::move(on_quit)) {}

bool Controller::take_notices() {
  const bool any = context_.shared.notices.drain(
      [&](dataplane::Notice& notice) { std::visit([&](auto& each) { take(each); }, notice); });
  if (std::exchange(has_new_drops_, false)) drop_log_.log_new_kinds();
  return any;
}

void Controller::take(dataplane::Opened& notice) {
  context_.registry.open(notice, context_.now());
  limits_.check_connections();
  count_connections();
}

void Controller::take(dataplane::Retired& notice) { admission_.on_retired(member(notice.connection), notice.reason); }

void Controller::take(dataplane::Closed& notice) {
  context_.registry.forget(member(notice.connection));
  count_connections();
}

void Controller::count_connections() {
  memory_limit_.charge_connections();
  context_.status.change([&](Status& status) { status.connections = context_.registry.connections(); });
}

void Controller::take(dataplane::Requested& notice) {
  Member& asker = member(notice.connection);
  context_.registry.stop_waiting_for_welcome(asker);
  std::shared_ptr<void> credit = context_.shared.memory.borrow(notice.payload.size() + notice.workflow.size());
  asker.open_request = std::make_shared<OpenRequest>(OpenRequest{std::move(notice), std::move(credit)});

  const Instant now = context_.now();
  asker.requests_paid_until = std::max(asker.requests_paid_until, now) + kRequestInterval;
  const Duration delay = asker.requests_paid_until - now - kRequestBurst * kRequestInterval;
  if (delay <= Duration::zero()) return serve_request(asker.connection);
  context_.scheduler.after(delay, [this, connection = asker.connection] { serve_request(connection); });
}

void Controller::serve_request(ConnectionHandle connection) {
  Member* const asker = context_.registry.find(connection);
  if (asker == nullptr) return;
  switch (asker->open_request->request.type) {
    case proto::message_type::kWelcome:
      return admission_.on_welcome(*asker);
    case proto::message_type::kPeerControl:
      return admission_.on_peer_control(*asker);
    case proto::message_type::kRulesControl:
      return serve_rules_control(*asker, std::exchange(asker->open_request, nullptr));
    default:
      return recorder_.on_request(*asker, std::exchange(asker->open_request, nullptr));
  }
}

void Controller::serve_rules_control(const Member& member, const std::shared_ptr<OpenRequest>& open) {
  const auto answer = [this, open, id = member.peer.id](const multiplexer::RulesStatus& status) {
    context_.shards.answer(open->request, id, proto::message_type::kRulesStatus, status);
  };
  std::uint64_t action = 0;
  proto::read_number_field(open->request.payload, multiplexer::RulesControl::kActionFieldNumber, action);
  multiplexer::RulesStatus refusal;
  refusal.set_multiplexer_id(context_.broker_id());
  if (auto cause = check_controller(*context_.rules->table, member.credentials, proto::peer_type::kRulesController)) {
    refusal.set_error(*cause);
  } else if (action == multiplexer::RulesControl::RELOAD) {
    return rules_.reload(answer);
  } else if (action == multiplexer::RulesControl::STATUS) {
    return answer(rules_.status());
  } else {
    refusal.set_error("it holds no valid RulesControl");
  }
  answer(refusal);
}

void Controller::on_peer_event(multiplexer::PeerEvent::Kind kind, const Member& member) {
  recorder_.on_peer_event(kind, member);
  if (kind != multiplexer::PeerEvent::ROUTING) peers_file_.note_change();
  if (context_.shared.memory.exceeded()) memory_limit_.relieve();  // its filters count
}

void Controller::on_new_rules() {
  admission_.revoke_lost_access();
  recorder_.on_new_rules();
  peers_file_.note_change();
}

void Controller::finish(const Task& done) {
  take_notices();
  drop_log_.log_all();
  recorder_.finish([this, done] { peers_file_.finish(done); });
}

}  // namespace mx::control
