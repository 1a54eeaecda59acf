// A whole node: a client, a membership, and for each lease group its ownership, runner, router and intake, started and
// stopped in the right order. One thread sets it up and ends it; the routers are for any thread.
#pragma once

#include "multiplexer/cluster/command_intake.h"
#include "multiplexer/cluster/forward_endpoint.h"
#include "multiplexer/cluster/partitioned_router.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::cluster {

struct NodeOptions {
  std::string service;
  std::string name = "node";
  std::vector<std::pair<std::string, std::uint16_t>> brokers;
  std::uint32_t peer_type = 0;
  // Two message types of the service's own, for the cluster channel. They need no routing rule.
  std::uint32_t forward_type = 0;
  std::uint32_t reply_type = 0;

  std::shared_ptr<LeaseStore> store;  // null for a MemoryLeaseStore that all nodes of this process share
  ClusterOptions cluster;
  ClientOptions client;
  Observer observer;
  ThreadedClient::MessageSink on_message;  // every message that is not the cluster's; on the client's io thread
};

struct GroupOptions {
  std::string context;
  std::uint32_t partitions = kDefaultPartitions;
  CommandHandler handler;
  OwnershipCallbacks callbacks;
  Fallback fallback = Fallback::kWait;
  std::uint32_t topic_type = 0;  // the Topic::command_type that this group takes; 0 for none
};

class RivalWatch;

class ClusterNode {
 public:
  // Throws std::invalid_argument for a bad option. Connects to nothing yet.
  explicit ClusterNode(NodeOptions options);
  ~ClusterNode();

  // Before start(). The router lives as long as the node.
  PartitionedRouter& add_group(GroupOptions options);

  // Connects, then joins the service. Throws NotConnected when no broker answers, and may then be called again.
  // Stops and throws std::invalid_argument when a topic's rule has another number of partitions than its group, or
  // when the store is in memory and the service has a node elsewhere.
  void start();

  // Leaves without failing a command, then stop(). False when a step ran out of drain_timeout.
  bool drain();
  // Leaves at once: handlers that are running finish, other commands are refused. Also run by the destructor.
  void stop();

  NodeId id() const { return client_.instance_id(); }
  ThreadedClient& client() { return client_; }
  PartitionOwnership& ownership(const std::string& context) const;

 private:
  struct Group;

  std::optional<std::string> refusal();
  Duration check();
  void leave();
  void on_message(const IncomingMessage& incoming);
  ReplySink reply_to(const IncomingMessage& incoming, bool is_query);

  const NodeOptions options_;
  ThreadedClient client_;
  BrokerChannel channel_;
  ServiceMembership membership_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::unique_ptr<ForwardEndpoint> endpoint_;
  const std::unique_ptr<RivalWatch> rivals_;
  const std::unique_ptr<Ticker> checks_;
  bool started_ = false;
  std::atomic<bool> stopped_ = false;
};

}  // namespace multiplexer::cluster
