// One broker under two names. It takes one connection from a client, so each would replace the other's for ever.
//
// A connection is probed first if another is at its address, or if its name has shared a broker before. A name that
// leads only to a broker which the client has then rests, until a connection ends.
#include "client/core/brokers.h"

namespace multiplexer::core {

Connection* Brokers::live_to(std::uint64_t multiplexer_id) const {
  for (const auto& [address, broker] : brokers_) {
    Connection* const one = broker.connection;
    if (one != nullptr && one->live() && one->state().multiplexer_id == multiplexer_id) return one;
  }
  return nullptr;
}

bool Brokers::has(std::uint64_t multiplexer_id) const {
  return live_to(multiplexer_id) != nullptr || std::ranges::any_of(connections_, [&](const Connection& one) {
           return one.phase() < Connection::Phase::kLive && one.probe == Connection::Probe::kPassed &&
                  one.probed_id == multiplexer_id;
         });
}

// Two names at one address may still be two brokers, as behind a proxy that goes by the name in TLS.
bool Brokers::clear_to_greet(Connection& connection) {
  using Phase = Connection::Phase;
  using Probe = Connection::Probe;
  connection.awaits_other = false;
  if (connection.phase() != Phase::kConnecting || connection.probe == Probe::kPassed || !may_probe()) return true;
  for (const Connection& other : connections_) {
    const bool greets =
        other.phase() == Phase::kGreeting || (other.phase() == Phase::kConnecting && other.probe == Probe::kPassed);
    if ((!greets && !other.live()) || other.address().to_target() != connection.address().to_target()) continue;
    connection.awaits_other = connection.awaits_other || greets;
    if (other.live()) connection.probe = Probe::kDue;
  }
  return !connection.awaits_other;
}

void Brokers::note_id(Broker& broker, std::uint64_t multiplexer_id, const SocketAddress& address) {
  if ((broker.id = multiplexer_id) == 0) return;
  broker.leads_further = !addresses_beside(broker, address).empty() && may_probe();
  for (auto& [key, other] : brokers_) {
    if (&other == &broker || other.id != broker.id || other.spare_of == broker.target || broker.spare_of == key)
      continue;
    other.has_twin = broker.has_twin = true;
  }
}

bool Brokers::take_twin(Connection& connection) {
  Broker& broker = *broker_of(connection);
  note_id(broker, connection.probed_id, connection.address());
  return !broker.leads_further;
}

Connection* Brokers::twin_of(const Broker& broker) const {
  return broker.has_twin && !broker.leads_further && !broker.spare_of ? live_to(broker.id) : nullptr;
}

}  // namespace multiplexer::core
