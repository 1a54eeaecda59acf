#include "control/cli/session.h"

#include <fmt/core.h>

#include <algorithm>

#include "control/cli/output.h"
#include "proto/bounds.h"

namespace mx::cli {
namespace {

// Beyond this the client stops reading, and the backlog stays with the brokers, whose rules say what happens to it.
constexpr std::size_t kMaxEventBytes = 8 * proto::kMiB;
constexpr std::size_t kMaxUnwrittenBytes = 16 * proto::kMiB;

std::size_t weight_of(const Event& event) {
  constexpr std::size_t kOverheadBytes = 512;
  return kOverheadBytes + (event.message ? event.message->message().size() : 0);
}

multiplexer::Routing no_routing() {
  multiplexer::Routing routing;
  routing.set_any(false);
  routing.set_all(false);
  return routing;
}

}  // namespace

Session::Session(const BrokerFlags& flags, std::uint32_t peer_type)
    : timeout_(flags.timeout),
      client_(
          peer_type,
          [this](const multiplexer::IncomingMessage& incoming) {
            push({Event::Kind::kMessage, incoming.second, incoming.third});
          },
          choose_options(flags)) {
  client_.set_connection_observer([this](const multiplexer::ConnectionWrapper& connection, bool up) {
    push({up ? Event::Kind::kUp : Event::Kind::kDown, connection});
  });
}

// A client verifies either one name on all its connections, or on each the host that connect() was given.
multiplexer::ClientOptions Session::choose_options(const BrokerFlags& flags) {
  std::set<std::string> names;
  for (HostAndPort endpoint : flags.endpoints()) {
    const bool has_prefix = endpoint.first.starts_with(multiplexer::FOLLOW_PREFIX);
    if (has_prefix) endpoint.first.erase(0, multiplexer::FOLLOW_PREFIX.size());
    hosts_.push_back({endpoint, has_prefix});
    names.insert(endpoint.first);
  }
  multiplexer::ClientOptions options = flags.client_options();
  options.max_held_bytes = kMaxUnwrittenBytes;
  if (options.tls && options.tls->server_name.empty()) {
    verifies_each_name_ = names.size() > 1;
    if (!verifies_each_name_) options.tls->server_name = *names.begin();
  }
  return options;
}

std::set<HostAndPort> Session::targets_of(const Host& host, const std::set<HostAndPort>& addresses) const {
  if (!verifies_each_name_ || addresses.empty()) return addresses;
  if (addresses.size() == 1) return {host.given};
  throw UsageError(host.given.first + " has several addresses; with TLS give it alone, or add --tls-server-name");
}

void Session::connect_to(const std::set<HostAndPort>& targets, double timeout) {
  client_.connect_all({targets.begin(), targets.end()}, static_cast<float>(timeout));
}

void Session::follow_prefixed_names() {
  for (Host& host : hosts_) host.followed = host.has_prefix;
}

bool Session::try_connect() {
  bool all_reached = true;
  std::set<HostAndPort> targets;
  for (Host& host : hosts_) {
    if (host.followed) {
      host.targets = {HostAndPort(std::string(multiplexer::FOLLOW_PREFIX) + host.given.first, host.given.second)};
      targets.insert(*host.targets.begin());
      continue;
    }
    const ResolvedHost resolved = resolve(host.given);
    host.over_v6 = resolved.v4.empty() && !resolved.v6.empty();
    host.targets = targets_of(host, host.over_v6 ? resolved.v6 : resolved.v4);
    targets.insert(host.targets.begin(), host.targets.end());
    if (!host.targets.empty()) continue;
    complain(to_text(host.given) + ": " + resolved.error);
    all_reached = false;
  }
  connect_to(targets, timeout_);
  for (Host& host : hosts_) {
    if (!host.followed && !host.over_v6 && !host.targets.empty() && !any_welcomed(host.targets)) fall_back_to_v6(host);
    for (const HostAndPort& target : host.targets) {
      const std::string cause = client_.connection_error(target.first, target.second);
      if (cause.empty()) continue;
      complain(fmt::format("{}: no welcome as peer type {}: {}", to_text(target), client_.client_type(), cause));
      all_reached = false;
    }
  }
  return all_reached;
}

void Session::fall_back_to_v6(Host& host) {
  if (verifies_each_name_) return;  // the client was given the name, and tried both families
  std::set<HostAndPort> others = resolve(host.given).v6;
  connect_to(others, timeout_);
  host.over_v6 = any_welcomed(others);
  if (host.over_v6) host.targets.swap(others);
  for (const HostAndPort& unused : others) client_.disconnect(unused.first, unused.second);
}

bool Session::connect() {
  const bool all_reached = try_connect();
  if (client_.connections_count() == 0) throw std::runtime_error("no broker was reached");
  return all_reached;
}

void Session::follow_names() {
  for (Host& host : hosts_) {
    const ResolvedHost resolved = resolve(host.given);
    std::set<HostAndPort> current = targets_of(host, host.over_v6 ? resolved.v6 : resolved.v4);
    if (current.empty()) continue;
    for (const HostAndPort& target : host.targets) {
      if (is_welcomed(target)) current.insert(target);
      if (!current.contains(target)) client_.disconnect(target.first, target.second);
    }
    host.targets = current;
    connect_to(current, 0);
  }
}

bool Session::is_welcomed(const HostAndPort& target) {
  return client_.connection_error(target.first, target.second).empty();
}

bool Session::any_welcomed(const std::set<HostAndPort>& targets) {
  return std::any_of(targets.begin(), targets.end(), [this](const HostAndPort& each) { return is_welcomed(each); });
}

void Session::stay_out_of_routing() { client_.set_routing(no_routing()); }

void Session::leave_routing() {
  client_.set_routing(no_routing(), [this] { push({Event::Kind::kRoutingAcknowledged}); });
}

void Session::leave_routing_behind_output() {
  client_.flush_all_with_callback(-1, [this](bool) {
    try {
      leave_routing();
    } catch (const multiplexer::NotConnected&) {
      return;  // the command has given up waiting, and shuts down
    }
  });
}

bool Session::brokers_are_speaking() {
  const std::lock_guard lock(mutex_);
  return !connections_.empty() && std::ranges::all_of(connections_, &multiplexer::ConnectionWrapper::speaking);
}

void Session::push(Event event) {
  const std::lock_guard lock(mutex_);
  if (event.kind == Event::Kind::kUp) connections_.push_back(event.connection);
  if (event.kind == Event::Kind::kDown) std::erase(connections_, event.connection);
  if (events_.empty()) wake_main_thread();
  event_bytes_ += weight_of(event);
  events_.push_back(std::move(event));
  if (event_bytes_ <= kMaxEventBytes) return;
  paused_ = true;
  client_.pause_receiving();
}

std::optional<Event> Session::pop() {
  std::unique_lock lock(mutex_);
  if (events_.empty()) return std::nullopt;
  Event event = std::move(events_.front());
  events_.pop_front();
  note_progress();
  event_bytes_ -= weight_of(event);
  // A pause that this overtakes is made again by the next push.
  const bool resume = event_bytes_ <= kMaxEventBytes / 2 && std::exchange(paused_, false);
  lock.unlock();
  if (resume) client_.resume_receiving();
  return event;
}

bool Session::has_event() {
  const std::lock_guard lock(mutex_);
  return !events_.empty();
}

std::optional<Event> Session::next(Deadline deadline) {
  while (true) {
    if (interrupted() && !std::exchange(reported_interrupt_, true)) return std::nullopt;
    if (auto event = pop()) return event;
    if (has_passed(deadline)) return std::nullopt;
    flush_output();
    wait_until(deadline);
  }
}

}  // namespace mx::cli
