// A whole node. One thread sets it up and ends it; messages come in on the client's io thread.
#include "multiplexer/cluster/node.h"

#include <algorithm>
#include <thread>

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/rival_watch.h"
#include "client/libraries/cluster/ticker.h"
#include "client/libraries/cluster/topic_check.h"
#include "multiplexer/cluster/memory_lease_store.h"
#include "proto/reserved.h"

namespace multiplexer::cluster {
namespace {

NodeOptions completed(NodeOptions options) {
  if (!options.client.identity.empty())
    throw std::invalid_argument("a node takes no client identity: brokers and leases must both go by its instance id");
  if (options.brokers.empty()) throw std::invalid_argument("a node needs at least one broker");
  if (std::min(options.forward_type, options.reply_type) <= mx::proto::message_type::kLastReserved ||
      options.forward_type == options.reply_type) {
    throw std::invalid_argument("forward_type and reply_type must be two different message types above 99");
  }
  if (!options.store) {
    static const auto embedded = std::make_shared<MemoryLeaseStore>();
    options.store = embedded;
  }
  return options;
}

bool holds_within(Duration timeout, const std::function<bool()>& condition) {
  const Duration deadline = monotonic_now() + timeout;
  while (!condition()) {
    if (monotonic_now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

}  // namespace

struct ClusterNode::Group {
  Group(ServiceMembership& membership, ClusterChannel& channel, GroupOptions options)
      : topic_type(options.topic_type),
        ownership(membership, options.context, options.partitions, std::move(options.callbacks)),
        runner(ownership, std::move(options.handler)),
        router(runner, channel, options.fallback),
        intake(topic_type != 0 ? std::make_unique<CommandIntake>(runner) : nullptr) {}

  const std::uint32_t topic_type;
  PartitionOwnership ownership;
  CommandRunner runner;
  PartitionedRouter router;
  const std::unique_ptr<CommandIntake> intake;
};

ClusterNode::ClusterNode(NodeOptions options)
    : options_(completed(std::move(options))),
      client_(
          options_.peer_type, [this](const IncomingMessage& incoming) { on_message(incoming); }, options_.client),
      channel_(client_, options_.forward_type, options_.cluster),
      membership_(*options_.store, options_.service, client_.instance_id(), options_.name, options_.cluster,
                  options_.observer),
      rivals_(std::make_unique<RivalWatch>(client_, options_)),
      checks_(std::make_unique<Ticker>([this] { return check(); })) {
  client_.set_search_policy([] { return true; });  // the brokers stop sending searches once a drain has begun
}

ClusterNode::~ClusterNode() { stop(); }

PartitionedRouter& ClusterNode::add_group(GroupOptions options) {
  if (endpoint_) throw std::logic_error("add_group() must come before start()");
  const std::uint32_t topic = options.topic_type;
  const bool taken =
      topic <= mx::proto::message_type::kLastReserved || topic == options_.forward_type ||
      topic == options_.reply_type ||
      std::any_of(groups_.begin(), groups_.end(), [&](const auto& group) { return group->topic_type == topic; });
  if (topic != 0 && taken) throw std::invalid_argument("topic_type " + std::to_string(topic) + " is already in use");
  return groups_.emplace_back(std::make_unique<Group>(membership_, channel_, std::move(options)))->router;
}

void ClusterNode::start() {
  if (!endpoint_) {
    std::vector<CommandRunner*> runners;
    for (const auto& group : groups_) runners.push_back(&group->runner);
    endpoint_ = std::make_unique<ForwardEndpoint>(std::move(runners));
  }
  // Connected first: the others forward to a node as soon as it holds a lease.
  if (client_.connect_all(options_.brokers) == 0) {
    throw NotConnected("none of the node's brokers took its connection: check their addresses and the peer type");
  }
  if (const std::optional<std::string> cause = refusal()) {
    stop();
    throw std::invalid_argument(*cause);
  }
  membership_.start();
  for (const auto& group : groups_) group->ownership.start();
  started_ = true;
  checks_->start();
}

std::optional<std::string> ClusterNode::refusal() {
  rivals_->arrive();
  std::optional<std::string> cause = rivals_->verdict();
  for (const auto& group : groups_) {
    if (!cause && group->intake) cause = topic_mismatch(client_, group->topic_type, group->ownership.group());
  }
  return cause;
}

// What start() refuses can also come later: with a broker that was out of reach, or with new rules.
Duration ClusterNode::check() {
  if (stopped_) return std::chrono::hours(1);
  try {
    if (const std::optional<std::string> cause = rivals_->verdict()) {
      leave();
      options_.observer.error("this node has stopped: " + *cause);
      return std::chrono::hours(1);
    }
    rivals_->announce();
    for (const auto& group : groups_) {
      if (!group->intake || group->intake->held() == 0) continue;
      if (const auto cause = topic_mismatch(client_, group->topic_type, group->ownership.group())) {
        options_.observer.error(*cause);
        group->intake->refuse_strays();
      }
    }
  } catch (...) {
    options_.observer.error("checking the other nodes: " + current_error());
  }
  return options_.cluster.read_interval();
}

bool ClusterNode::drain() {
  checks_->stop();
  if (!started_ || stopped_) {
    stop();
    return true;
  }
  const ClusterOptions& times = options_.cluster;
  const auto every_group = [this](const auto& condition) {
    return [this, condition] { return std::all_of(groups_.begin(), groups_.end(), condition); };
  };

  // The brokers first, so that every topic command routed here runs before a successor starts on later ones.
  Routing addressed_only;
  addressed_only.set_any(false);
  addressed_only.set_all(false);
  client_.set_routing(addressed_only);
  bool clean = holds_within(times.drain_timeout, [this] { return client_.routing_acknowledged(); });
  clean &= holds_within(times.drain_timeout,
                        every_group([](const auto& group) { return !group->intake || group->intake->held() == 0; }));

  for (const auto& group : groups_) group->ownership.begin_drain();
  clean &= holds_within(2 * times.read_interval() + times.drain_timeout,
                        every_group([](const auto& group) { return group->ownership.drained(); }));

  // Until the others have read their routes again they may forward here. A refusal sends them on at once, where a
  // connection that closed under the request would leave them not knowing.
  std::this_thread::sleep_for(2 * times.read_interval());
  for (const auto& group : groups_) clean &= group->router.wait_until_idle(times.drain_timeout);
  stop();
  return clean;
}

void ClusterNode::stop() {
  checks_->stop();
  leave();
}

void ClusterNode::leave() {
  if (stopped_.exchange(true)) return;
  for (const auto& group : groups_) {
    group->router.stop();
    if (group->intake) group->intake->stop();
    group->runner.stop();
    group->ownership.stop();
  }
  membership_.stop();
  client_.shutdown();
}

PartitionOwnership& ClusterNode::ownership(const std::string& context) const {
  for (const auto& group : groups_) {
    if (group->ownership.group().context == context) return group->ownership;
  }
  throw std::invalid_argument("this node is in no lease group " + context);
}

void ClusterNode::on_message(const IncomingMessage& incoming) {
  const MultiplexerMessage& message = *incoming.third;
  if (rivals_->take(message)) return;
  if (message.type() == options_.forward_type && endpoint_) {
    return endpoint_->handle(message.message(), reply_to(incoming, true));
  }
  for (const auto& group : groups_) {
    if (group->intake && group->topic_type == message.type()) {
      return group->intake->handle(message.message(), reply_to(incoming, false));
    }
  }
  if (options_.on_message) options_.on_message(incoming);
}

ReplySink ClusterNode::reply_to(const IncomingMessage& incoming, bool is_query) {
  const MultiplexerMessage& request = *incoming.third;
  return [this, connection = incoming.second, to = request.sender(), references = is_query ? request.id() : 0,
          workflow = request.workflow()](const std::string& bytes) {
    try {
      MultiplexerMessage reply = client_.new_message(options_.reply_type, bytes);
      reply.set_to(to);
      if (references != 0) reply.set_references(references);
      if (!workflow.empty()) reply.set_workflow(workflow);
      client_.send(reply, connection);
    } catch (...) {
      options_.observer.error("cannot reply to " + std::to_string(to) + ": " + current_error());
    }
  };
}

}  // namespace multiplexer::cluster
