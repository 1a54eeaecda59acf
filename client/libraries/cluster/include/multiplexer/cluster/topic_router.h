// Sends commands as keyed events, which a `whom: OWNER` rule takes straight to their owner. The sender needs no store
// and need not be a node. Any thread; a thread of its own ends the waits for receipts.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "multiplexer/cluster/command.h"

namespace multiplexer {
class Lane;
class MultiplexerMessage;
class ThreadedClient;
}  // namespace multiplexer

namespace multiplexer::cluster {

class Ticker;

struct Topic {
  std::uint32_t command_type = 0;  // with one rule, `whom: OWNER` to the nodes
  std::uint32_t reply_type = 0;    // the nodes' NodeOptions::reply_type
  std::uint32_t partitions = kDefaultPartitions;
};

// The commands that one thread sends for one key run in the order sent.
class TopicRouter {
 public:
  // The client must outlive the router. Of `options`, forward_timeout and max_queued_commands apply.
  TopicRouter(ThreadedClient& client, Topic topic, ClusterOptions options = {});
  // Receipts that are still awaited end as kUnknown.
  ~TopicRouter();

  // With `done`, the owner sends a receipt, and `done` hears of the command by its deadline whatever happens to it.
  // Without, the command is an event like any other. Throws what ThreadedClient::send() throws, as for a key over 256
  // bytes, and std::length_error past kMaxCommandBytes; `done` is then not called.
  void send(Command command, ResultCallback done = nullptr);

  // For the client's sink. True when the message was an awaited receipt, or a broker's report in its place.
  bool on_message(const MultiplexerMessage& message);

 private:
  class Receipts;

  ThreadedClient& client_;
  const Topic topic_;
  const ClusterOptions options_;
  std::vector<std::shared_ptr<Lane>> lanes_;  // a key keeps to one connection, and so to one broker
  const std::shared_ptr<Receipts> receipts_;  // shared with the client's callbacks
  const std::unique_ptr<Ticker> deadlines_;
};

}  // namespace multiplexer::cluster
