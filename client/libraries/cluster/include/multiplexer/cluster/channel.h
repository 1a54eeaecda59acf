// How a forwarded command reaches another node. Any thread.
#pragma once

#include <map>
#include <mutex>

#include "multiplexer/cluster/command.h"

namespace multiplexer {
class ThreadedClient;
}

namespace multiplexer::cluster {

struct ChannelReply {
  enum class Outcome {
    kReplied,
    kUnsent,   // the peer surely did not get the request
    kNoReply,  // it may have
  };
  Outcome outcome = Outcome::kNoReply;
  std::string bytes;
};

// One for each node, shared by its lease groups.
class ClusterChannel {
 public:
  using Callback = std::function<void(const ChannelReply&)>;

  explicit ClusterChannel(const ClusterOptions& options) : max_in_flight_(options.max_in_flight_per_peer) {}
  virtual ~ClusterChannel() = default;

  // False, with nothing sent, when max_in_flight_per_peer requests to `peer` are waiting for their replies.
  [[nodiscard]] bool forward(NodeId peer, std::string request, const std::string& trace, Duration timeout,
                             Callback done);
  // How many more requests to `peer` would be taken now.
  std::size_t room(NodeId peer) const;

 protected:
  // Calls `done` exactly once, `timeout` from now at the latest, and does not throw.
  virtual void send(NodeId peer, std::string request, const std::string& trace, Duration timeout, Callback done) = 0;

 private:
  const std::size_t max_in_flight_;
  mutable std::mutex mutex_;
  std::map<NodeId, std::size_t> in_flight_;
};

// An addressed query through the brokers, of a message type that needs no routing rule.
class BrokerChannel : public ClusterChannel {
 public:
  // Shut the client down before the channel is destroyed: that ends the queries under way.
  BrokerChannel(ThreadedClient& client, std::uint32_t forward_type, const ClusterOptions& options)
      : ClusterChannel(options), client_(client), forward_type_(forward_type) {}

 private:
  void send(NodeId peer, std::string request, const std::string& trace, Duration timeout, Callback done) override;

  ThreadedClient& client_;
  const std::uint32_t forward_type_;
};

}  // namespace multiplexer::cluster
