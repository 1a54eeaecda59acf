// Nodes with a store in memory tell all peers of their type. Of two rivals, the one that ranks higher says so, and the
// other gives way. Any thread.
#include "client/libraries/cluster/rival_watch.h"

#include <unistd.h>

#include <random>
#include <tuple>

#include "Cluster.pb.h"
#include "multiplexer/cluster/memory_lease_store.h"
#include "proto/text.h"

namespace multiplexer::cluster {
namespace {

constexpr std::string_view kPresenceKey = "presence";  // a forwarded command has no key
constexpr Duration kObjectionTime = std::chrono::milliseconds(250);

std::uint64_t memory_store_id(const LeaseStore& store) {
  if (dynamic_cast<const MemoryLeaseStore*>(&store) == nullptr) return 0;
  static const std::uint64_t drawn = std::uint64_t{std::random_device()()} << 32 | std::random_device()();
  // A forked child has its parent's number and addresses.
  return (drawn ^ reinterpret_cast<std::uintptr_t>(&store) ^ static_cast<std::uint64_t>(getpid()) << 40) | 1;
}

auto rank(std::uint64_t memory_store, bool serving) { return std::tuple(memory_store == 0, serving, memory_store); }

}  // namespace

RivalWatch::RivalWatch(ThreadedClient& client, const NodeOptions& options)
    : client_(client), options_(options), memory_store_(memory_store_id(*options.store)) {}

MultiplexerMessage RivalWatch::notice() const {
  wire::Presence presence;
  presence.set_service(options_.service);
  presence.set_name(options_.name);
  presence.set_memory_store(memory_store_);
  {
    const std::lock_guard lock(mutex_);
    presence.set_serving(serving_);
  }
  MultiplexerMessage message = client_.new_message(options_.forward_type, presence.SerializeAsString());
  message.set_key(std::string(kPresenceKey));
  return message;
}

void RivalWatch::arrive() {
  // A store that has members has been announced by them.
  const bool first = memory_store_ != 0 && options_.store->members(options_.service).empty();
  if (first) announce();
  std::unique_lock lock(mutex_);
  if (first) judged_.wait_for(lock, kObjectionTime, [this] { return verdict_.has_value(); });
  serving_ = true;
}

void RivalWatch::announce() {
  if (memory_store_ == 0 || client_.connections_count() == 0) return;
  MultiplexerMessage message = notice();
  auto& rule = *message.add_override_rrules();
  rule.set_peer_type(options_.peer_type);
  rule.set_whom(MultiplexerMessageDescription::RoutingRule::ALL);
  rule.set_report_delivery_error(false);
  client_.send_all(message);
}

bool RivalWatch::take(const MultiplexerMessage& message) {
  if (message.type() != options_.forward_type || message.key() != kPresenceKey) return false;
  wire::Presence other;
  if (!other.ParseFromString(message.message()) || other.service() != options_.service ||
      other.memory_store() == memory_store_) {
    return true;
  }
  std::unique_lock lock(mutex_);
  if (verdict_) return true;
  if (rank(memory_store_, serving_) < rank(other.memory_store(), other.serving())) {
    verdict_ = "node " + mx::proto::in_quotes(other.name()) + " (" + std::to_string(message.sender()) +
               ") also serves " + options_.service +
               ", and cannot see this node's leases, which are in this process's memory: give all " +
               "nodes the same EtcdLeaseStore";
    judged_.notify_all();
    return true;
  }
  lock.unlock();
  MultiplexerMessage objection = notice();
  objection.set_to(message.sender());
  client_.send(objection);
  return true;
}

std::optional<std::string> RivalWatch::verdict() const {
  const std::lock_guard lock(mutex_);
  return verdict_;
}

}  // namespace multiplexer::cluster
