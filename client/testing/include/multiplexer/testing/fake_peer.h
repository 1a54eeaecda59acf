// A stand-in for a peer that the service under test talks to: it records what it gets, and answers as told. Any thread.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "multiplexer/testing/cluster.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::testing {

class FakePeer {
 public:
  // Makes the reply's payload, on the io thread. What it throws is answered with BACKEND_ERROR.
  using Responder = std::function<std::string(const MultiplexerMessage& request)>;

  // Returns once it is connected to every broker. Throws when it cannot be.
  FakePeer(const Cluster& cluster, std::uint32_t peer_type, const ClientOptions& options = {});
  FakePeer(const std::vector<Cluster::Address>& addresses, std::uint32_t peer_type, const ClientOptions& options = {});

  void answer(std::uint32_t request_type, std::uint32_t reply_type, Responder responder);
  void answer(std::uint32_t request_type, std::uint32_t reply_type, std::string payload);
  void echo(std::uint32_t request_type, std::uint32_t reply_type);

  // What came so far, in order.
  std::vector<MultiplexerMessage> received() const;
  std::vector<std::string> payloads() const;
  std::size_t count() const;
  // Waits until `messages` have come in all, and returns what came. Throws when they do not.
  std::vector<MultiplexerMessage> wait_for(std::size_t messages, float timeout = kPatience) const;

  std::uint64_t instance_id() const { return client_.instance_id(); }
  ThreadedClient& client() { return client_; }

 private:
  void take(const MessageView& message);

  mutable std::mutex mutex_;
  std::map<std::uint32_t, std::pair<std::uint32_t, Responder>> responders_;
  std::vector<MultiplexerMessage> received_;
  ThreadedClient client_;  // last, so that its thread ends before the rest goes
};

}  // namespace multiplexer::testing
