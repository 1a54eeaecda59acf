// Adds the brokers that a name gains, and lets go of those that it has lost once they are down.
#include "client/core/followed_names.h"

#include <set>

#include "lib/fork.h"

namespace multiplexer::core {
namespace {

// Of one family, since a broker takes one connection from each client.
std::set<HostAndPort> one_for_each_broker(const std::vector<SocketAddress>& addresses) {
  std::set<HostAndPort> v4;
  std::set<HostAndPort> v6;
  for (const SocketAddress& address : addresses)
    (address.any.sa_family == AF_INET ? v4 : v6).insert(address.to_target());
  return v4.empty() ? v6 : v4;
}

HostAndPort bare_name(const HostAndPort& target) { return {target.first.substr(FOLLOW_PREFIX.size()), target.second}; }

}  // namespace

ConnectionWrapper FollowedNames::follow(const HostAndPort& target) {
  Name& name = names_[target];
  if (name.handle == nullptr || name.handle->status == ConnectionState::kOver) {
    name.handle = std::make_shared<ConnectionState>();
    name.handle->client_id = context_.instance_id;
    name.handle->fork_generation = mx::fork_generation();
    name.handle->target = target;
    name.look_up_at = context_.now;
  }
  update(target, name);
  return Access::wrap(name.handle, false);
}

std::optional<std::vector<HostAndPort>> FollowedNames::forget(const HostAndPort& target) {
  const auto removed = names_.extract(target);
  if (removed.empty()) return std::nullopt;
  removed.mapped().handle->status = ConnectionState::kOver;
  std::vector<HostAndPort> addresses;
  for (const auto& [address, is_listed] : removed.mapped().addresses) addresses.push_back(address);
  return addresses;
}

void FollowedNames::forget_all() {
  while (!names_.empty()) forget(HostAndPort(names_.begin()->first));
}

void FollowedNames::update(const HostAndPort& target, Name& name) {
  if (name.lookup == nullptr && context_.now >= name.look_up_at) {
    try {
      name.lookup = network_.look_up(bare_name(target));
    } catch (const std::runtime_error& error) {
      take_answer(target, name, {.error = error.what()});
    }
  }
  if (const Lookup::Result* answer = name.lookup != nullptr ? name.lookup->result() : nullptr) {
    take_answer(target, name, *answer);
    name.lookup.reset();
  }
  if (name.lookup == nullptr) context_.due_by(name.look_up_at);

  // A broker is out of its name before it has drained, and other clients may not know yet. So it is kept while it
  // lives.
  std::erase_if(name.addresses, [&](const auto& entry) {
    const auto& [address, is_listed] = entry;
    if (is_listed || brokers_.connection_to(address) != nullptr) return false;
    brokers_.forget(address);
    gaps_.end_outage(address);
    return true;
  });
  update_handle(name);
}

// A look-up that fails changes nothing: the brokers may be well while the name server is not.
void FollowedNames::take_answer(const HostAndPort& target, Name& name, const Lookup::Result& answer) {
  name.look_up_at = context_.now + duration_of(FOLLOW_SECONDS);
  const std::set<HostAndPort> listed = one_for_each_broker(answer.addresses);
  const std::string error = listed.empty() ? "the name does not resolve: " + answer.error : "";
  if (std::exchange(name.error, error) != error && !error.empty())
    context_.log(LogLevel::kWarning, "cannot follow " + target.first + ": " + error);
  if (listed.empty()) return;

  const bool is_first = name.first_answer_at == kNever;
  if (is_first) name.first_answer_at = context_.now;
  for (const HostAndPort& address : listed) {
    if (brokers_.add_by_name(address, bare_name(target).first, is_first ? Time() : context_.now))
      name.addresses[address] = true;
  }
  for (auto& [address, is_listed] : name.addresses) {
    if (std::exchange(is_listed, listed.contains(address)) != listed.contains(address))
      brokers_.set_listed(address, is_listed);
  }
}

void FollowedNames::update_handle(Name& name) {
  ConnectionState& handle = *name.handle;
  if (handle.status == ConnectionState::kOver) return;
  bool any_live = false;
  bool any_on_its_way = name.lookup != nullptr && name.addresses.empty();
  for (const auto& [address, is_listed] : name.addresses) {
    const Connection* const connection = brokers_.connection_to(address);
    if (connection != nullptr) (connection->live() ? any_live : any_on_its_way) = true;
  }
  if (handle.status == ConnectionState::kStarting && any_on_its_way) {
    if (!any_live) return;
    const Time patience_ends_at = name.first_answer_at + Brokers::kPatienceForAll;
    if (context_.now < patience_ends_at) return context_.due_by(patience_ends_at);
  }
  const ConnectionState::Status status = any_live ? ConnectionState::kLive : ConnectionState::kOver;
  if (handle.status == status) return;
  handle.status = status;
  context_.changed = true;
}

std::string FollowedNames::error(const HostAndPort& target) const {
  const auto found = names_.find(target);
  if (found == names_.end()) return brokers_.error(target);
  std::string error = found->second.error;
  for (const auto& [address, is_listed] : found->second.addresses) {
    const std::string cause = brokers_.error(address);
    if (cause.empty()) return {};
    error = address.first + ": " + cause;
  }
  return error;
}

}  // namespace multiplexer::core
