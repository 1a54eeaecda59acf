// A plain name with several addresses. Its own connection goes to the first that answers, and carries what is sent,
// since that is where a peer on another library is. Each other address of that family is a spare: it is read, and sent
// to only for want of a better one.
//
// Spares connect only while the name's own connection is live. Otherwise that tries their addresses itself.
#include "client/core/brokers.h"

namespace multiplexer::core {

void Brokers::take_addresses(Connection& connection, const Lookup::Result& found) {
  Broker& broker = *broker_of(connection);
  std::vector<SocketAddress> addresses = found.addresses;
  if (broker.spare_of) {
    Broker& named = brokers_.at(*broker.spare_of);
    if (!addresses.empty()) {  // a look-up that fails changes nothing
      named.addresses = std::move(addresses);
      renew_spares(named);
    }
    addresses.clear();
    if (named.others.contains(broker.target)) addresses.push_back(connection.state().address);
    return connection.try_addresses(std::move(addresses), broker.spare_of->first + " no longer has this address");
  }
  if (addresses.empty()) return connection.try_addresses({}, "the name does not resolve: " + found.error);
  // A spare that the program has since connected to by its address.
  if (const auto address = SocketAddress::parse(broker.target)) return connection.try_addresses({*address}, {});
  broker.addresses = addresses;
  for (const HostAndPort& address : spares_of(broker.target)) {
    const Connection* const spare = connection_to(address);
    if (spare == nullptr) continue;
    connection.probe = Connection::Probe::kDue;
    if (!spare->live()) continue;
    std::erase_if(addresses, [&](const SocketAddress& one) {
      return one.any.sa_family != spare->state().address.any.sa_family || one.to_target() == address;
    });
  }
  if (addresses.empty()) gaps_.end_outage(broker.target);
  connection.try_addresses(std::move(addresses), "each of its addresses has a connection");
}

std::set<HostAndPort> Brokers::addresses_beside(const Broker& named, const SocketAddress& used) {
  std::set<HostAndPort> others;
  for (const SocketAddress& address : named.addresses) {
    if (address.any.sa_family == used.any.sa_family && address.to_target() != used.to_target())
      others.insert(address.to_target());
  }
  return others;
}

void Brokers::renew_spares(Broker& named) {
  if (named.connection == nullptr || !named.connection->live()) return;
  named.others = addresses_beside(named, named.connection->address());
  if (!may_probe() && !std::exchange(named.others, {}).empty()) {
    context_.log(LogLevel::kWarning, named.target.first +
                                         " has several addresses, and only one is used. If each is a " +
                                         "broker, connect to " + std::string(FOLLOW_PREFIX) + named.target.first);
  }
  for (const HostAndPort& address : named.others) {
    const auto [entry, is_new] = brokers_.try_emplace(address, Broker{.target = address, .spare_of = named.target});
    if (is_new) attempt(entry->second);
  }
}

// Those that wait for their name's connection, or led to a broker that the client had.
void Brokers::wake_resting() {
  for (auto& [address, broker] : brokers_) {
    if (broker.connection == nullptr && broker.retry_at == kNever) context_.due_by(broker.retry_at = context_.now);
  }
}

// One that its name has lost is kept while it lives.
void Brokers::remove_old_spares() {
  std::erase_if(brokers_, [&](const auto& entry) {
    const auto& [address, broker] = entry;
    if (!broker.spare_of || broker.connection != nullptr || brokers_.at(*broker.spare_of).others.contains(address))
      return false;
    gaps_.end_outage(address);
    return true;
  });
}

bool Brokers::may_attempt(const Broker& broker) const {
  if (!broker.spare_of) return true;
  const Connection* const own = connection_to(*broker.spare_of);
  return own != nullptr && own->live();
}

std::vector<HostAndPort> Brokers::spares_of(const HostAndPort& name) const {
  std::vector<HostAndPort> spares;
  for (const auto& [address, broker] : brokers_) {
    if (broker.spare_of == name) spares.push_back(address);
  }
  return spares;
}

Connection* Brokers::live_spare_of(const HostAndPort& name) const {
  for (const auto& [address, broker] : brokers_) {
    if (broker.spare_of == name && broker.connection != nullptr && broker.connection->live()) return broker.connection;
  }
  return nullptr;
}

bool Brokers::awaits_spares(const Connection& connection) const {
  return context_.now < connection.health.awaits_spares_until &&
         std::ranges::any_of(connections_, [](const Connection& one) {
           return one.health.spare && one.health.first && one.phase() < Connection::Phase::kLive;
         });
}

}  // namespace multiplexer::core
