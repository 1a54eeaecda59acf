#include "control/core/admission.h"

#include "control/core/access.h"
#include "control/core/subscription.h"
#include "control/log/log.h"
#include "proto/checksum.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace mx::control {

using dataplane::CloseReason;
using multiplexer::PeerEvent;

// Access is checked before the patterns are compiled, so that a stranger cannot keep a worker busy.
void Admission::on_welcome(Member& member) {
  parse_subscription(context_, member, [this](Member& member, const std::optional<std::string>& failure) {
    if (failure) return refuse(member, *failure);
    const multiplexer::WelcomeMessage& welcome = member.open_request->subscription;
    member.peer.id = welcome.id();
    member.credentials.peer_type = welcome.type();
    if (welcome.has_token())
      member.credentials.token_digest = std::make_unique<std::string>(digest_token(welcome.token()));
    if (const auto cause = objection(member)) return refuse(member, *cause);
    compile_filters(context_, member, [this](Member& member, const std::optional<std::string>& failure) {
      failure ? refuse(member, *failure) : admit(member, nullptr);
    });
  });
}

std::optional<std::string> Admission::objection(const Member& member) const {
  if (member.peer.id == 0) return "its instance id is 0";
  if (member.peer.id == context_.broker_id()) return "it has the broker's own id";
  if (member.open_request->subscription.identity().size() > proto::kMaxPeerTextBytes)
    return "its identity is over " + std::to_string(proto::kMaxPeerTextBytes) + " bytes";
  const dataplane::RulesTable& rules = *context_.rules->table;
  if (auto cause = check_peer_type(rules, context_.policy, member.credentials.peer_type)) return cause;
  return check_access(rules, member.credentials);
}

void Admission::admit(Member& member, const Member* dead) {
  if (member.ending || context_.stopping) return;                           // its shard is closing it
  if (const auto cause = objection(member)) return refuse(member, *cause);  // the rules may have changed meanwhile

  if (Member* const holder = context_.registry.find_peer(member.peer.id)) {
    if (context_.rules->table->enforces_access() && holder->credentials.peer_type != member.credentials.peer_type) {
      return refuse(member, "a peer of another type has its id");
    }
    if (holder != dead && holder->credentials.address != member.credentials.address) {
      return admit_if_dead(member, *holder);
    }
    context_.registry.mark_ending(*holder);  // AddPeer closes it
    unregister(*holder, CloseReason::kReplaced);
  }

  const multiplexer::WelcomeMessage& welcome = member.open_request->subscription;
  member.registered = true;
  member.owes_leaving_done = welcome.understands_leaving();
  member.peer.connection = member.connection;
  member.peer.takes_markers = welcome.takes_markers();
  member.peer.wants_recipients = welcome.names_recipients();
  member.peer.type = context_.rules->table->find_peer_type(welcome.type());
  member.set_label(PeerLabel(welcome));
  if (!welcome.identity().empty()) member.peer.identity = proto::xxh3(welcome.identity());
  adopt_subscription(member);
  context_.registry.add_peer(member);
  context_.status.change([&](Status& status) {
    ++status.peers[member.peer.type];
    status.peer_ids_sum[member.peer.type] += static_cast<std::uint32_t>(member.peer.id);
  });
  log::info("registered connection id={} type={} ({}) from {} on shard {}{}", member.peer.id, welcome.type(),
            context_.type_of(member).name, member.address(), unsigned{member.connection.shard},
            member.label().to_text());
  note_identity(member, 1);
  observer_(PeerEvent::CONNECTED, member);
  const std::uint16_t heartbeat_ms = welcome.has_heartbeat_ms() ? std::clamp(welcome.heartbeat_ms(), 100U, 3000U) : 0;
  context_.shards.change(dataplane::AddPeer{member.peer, welcome.understands_leaving(), welcome.wants_loss_notices(),
                                            heartbeat_ms, welcome.returns()});
  member.open_request.reset();
}

// Neither is refused: a process may be replaced before its connection is known to be dead.
void Admission::note_identity(const Member& member, int change) {
  if (member.peer.identity == 0) return;
  const std::pair key(member.peer.type, member.peer.identity);
  const int holders = identities_[key] += change;
  if (holders == 0) identities_.erase(key);
  if (holders < 2 || change < 0) return;
  log::warning("id={} has the identity {} as another {} does: of those, the highest id owns its partitions",
               member.peer.id, proto::in_quotes(member.label().identity), context_.type_of(member).name);
}

void Admission::admit_if_dead(Member& member, const Member& holder) {
  context_.shards.survey_one(holder.connection, [this, newcomer = member.connection,
                                                 old = holder.connection](const Dispatcher::Reports& reports) {
    Member* const member = context_.registry.find(newcomer);
    if (member == nullptr) return;
    const Member* const holder = context_.registry.find(old);
    if (holder == nullptr || !holder->registered || reports.connections.front().dead) return admit(*member, holder);
    refuse(*member, "its id is connected already, from " + holder->address());
  });
}

void Admission::refuse(Member& member, const std::string& cause) {
  log::warning("refused connection id={} type={} from {}: {}", member.peer.id, member.credentials.peer_type,
               member.address(), cause);
  member.open_request.reset();
  context_.close(member, CloseReason::kRefused);
}

void Admission::adopt_subscription(Member& member) {
  OpenRequest& open = *member.open_request;
  const multiplexer::Routing& routing = open.subscription.routing();
  member.peer.paths = {routing.any(), routing.all(), routing.last_resort()};
  discard_filters(context_, member);
  member.peer.filters = std::move(open.filters);
  PeerLabel label = member.label();
  label.set_filters(open.subscription.key_filter());
  member.set_label(std::move(label));
  if (open.subscription.key_filter().empty()) return;
  member.filters = std::make_unique<Member::Filters>();
  member.filters->wire.Swap(open.subscription.mutable_key_filter());
  if (member.peer.filters) member.filters->credit = context_.shared.memory.borrow(member.peer.filters->memory_bytes());
}

void Admission::on_peer_control(Member& member) {
  parse_subscription(context_, member, [this](Member& member, const std::optional<std::string>& failure) {
    if (failure) return answer_peer_control(member, failure);
    compile_filters(context_, member, std::bind_front(&Admission::answer_peer_control, this));
  });
}

void Admission::answer_peer_control(Member& member, const std::optional<std::string>& failure) {
  multiplexer::PeerStatus status;
  if (failure) {
    log::warning("refused a PEER_CONTROL from id={}: {}", member.peer.id, *failure);
    status.set_error(*failure);
  } else if (member.registered) {
    adopt_subscription(member);
    observer_(PeerEvent::ROUTING, member);
    context_.shards.change(dataplane::UpdatePeer{member.peer});
  }
  status.set_multiplexer_id(context_.broker_id());
  status.mutable_routing()->set_any(member.peer.paths.any);
  status.mutable_routing()->set_all(member.peer.paths.all);
  status.mutable_routing()->set_last_resort(member.peer.paths.last_resort);
  if (member.filters != nullptr) *status.mutable_key_filter() = member.filters->wire;
  context_.shards.answer(std::exchange(member.open_request, nullptr)->request, member.peer.id,
                         proto::message_type::kPeerStatus, status);
}

void Admission::on_retired(Member& member, CloseReason reason) {
  const bool was_expected = member.ending;
  context_.registry.mark_ending(member);
  if (member.registered) {
    unregister(member, reason);
    context_.shards.change(dataplane::RemovePeer{member.peer.id, member.connection});
  } else if (!was_expected && reason != CloseReason::kPeerClosed && reason != CloseReason::kReadFailed &&
             reason != CloseReason::kStopping) {  // a port probe is no news
    log::warning("closed a connection from {} before its welcome: {}", member.address(), name_of(reason));
  }
}

void Admission::unregister(Member& member, CloseReason reason) {
  member.registered = false;
  discard_filters(context_, member);
  context_.registry.remove_peer(member);
  context_.status.change([&](Status& status) {
    --status.peers[member.peer.type];
    status.peer_ids_sum[member.peer.type] -= static_cast<std::uint32_t>(member.peer.id);
  });
  note_identity(member, -1);
  const bool is_routine = reason == CloseReason::kPeerClosed || reason == CloseReason::kStopping;
  log::write(is_routine ? log::Level::kInfo : log::Level::kWarning,
             fmt::format("unregistered connection id={} type={} ({}){}: {}", member.peer.id,
                         member.credentials.peer_type, context_.type_of(member).name,
                         member.label().name.empty() ? "" : " name=\"" + proto::escaped(member.label().name) + '"',
                         name_of(reason)));
  observer_(PeerEvent::DISCONNECTED, member);
}

void Admission::revoke_lost_access() {
  if (!context_.rules->table->enforces_access()) return;
  for (Member* const member : context_.registry.peers()) {
    const auto cause = check_access(*context_.rules->table, member->credentials);
    if (!cause) continue;
    log::warning("closing connection id={}: {}", member->peer.id, *cause);
    context_.close(*member, CloseReason::kAccessRevoked);
  }
}

}  // namespace mx::control
