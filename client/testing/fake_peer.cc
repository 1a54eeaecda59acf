// The test kit's peers: FakePeer and TestClient. Any thread.
#include "multiplexer/testing/fake_peer.h"

#include <stdexcept>

#include "multiplexer/testing/test_client.h"
#include "proto/reserved.h"

namespace multiplexer::testing {

FakePeer::FakePeer(const Cluster& cluster, std::uint32_t peer_type, const ClientOptions& options)
    : FakePeer(cluster.addresses(), peer_type, options) {}

FakePeer::FakePeer(const std::vector<Cluster::Address>& addresses, std::uint32_t peer_type,
                   const ClientOptions& options)
    : client_(peer_type, nullptr, options) {
  client_.set_view_handler([this](const MessageView& message) { take(message); });
  client_.set_search_policy([] { return true; });
  client_.connect_all(addresses, kPatience);
  for (const auto& [host, port] : addresses) {
    const std::string error = client_.connection_error(host, port);
    if (!error.empty()) throw NotConnected("a peer of type " + std::to_string(peer_type) + " cannot connect: " + error);
  }
}

void FakePeer::answer(std::uint32_t request_type, std::uint32_t reply_type, Responder responder) {
  const std::lock_guard lock(mutex_);
  responders_[request_type] = {reply_type, std::move(responder)};
}

void FakePeer::answer(std::uint32_t request_type, std::uint32_t reply_type, std::string payload) {
  answer(request_type, reply_type, [payload = std::move(payload)](const MultiplexerMessage&) { return payload; });
}

void FakePeer::echo(std::uint32_t request_type, std::uint32_t reply_type) {
  answer(request_type, reply_type, [](const MultiplexerMessage& request) { return request.message(); });
}

void FakePeer::take(const MessageView& message) {
  std::unique_lock lock(mutex_);
  received_.push_back(message.to_message());
  const auto found = responders_.find(message.type);
  if (found == responders_.end()) return;
  const auto [reply_type, responder] = found->second;
  lock.unlock();
  try {
    client_.reply_view(message, responder(message.to_message()), reply_type);
  } catch (const std::exception& error) {
    client_.reply_view(message, error.what(), mx::proto::message_type::kBackendError);
  }
}

std::vector<MultiplexerMessage> FakePeer::received() const {
  const std::lock_guard lock(mutex_);
  return received_;
}

std::vector<std::string> FakePeer::payloads() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> payloads;
  payloads.reserve(received_.size());
  for (const MultiplexerMessage& message : received_) payloads.push_back(message.message());
  return payloads;
}

std::size_t FakePeer::count() const {
  const std::lock_guard lock(mutex_);
  return received_.size();
}

std::vector<MultiplexerMessage> FakePeer::wait_for(std::size_t messages, float timeout) const {
  if (!eventually([&] { return count() >= messages; }, timeout)) {
    throw OperationTimedOut(std::to_string(count()) + " of " + std::to_string(messages) + " messages came in time");
  }
  return received();
}

MultiplexerMessage TestClient::query(const std::string& payload, std::uint32_t type, float timeout) {
  return *client().query(payload, type, timeout).check().third;
}

MultiplexerMessage TestClient::query(const MultiplexerMessage& request, float timeout) {
  return *client().query(request, timeout).check().third;
}

std::uint64_t TestClient::send(const std::string& payload, std::uint32_t type) {
  return send(client().new_message(type, payload));
}

std::uint64_t TestClient::send(MultiplexerMessage event) {
  if (event.id() == 0) event.set_id(client().random64());
  bool not_connected = false;
  if (event.sender() == 0) event.set_sender(instance_id());
  if (client().send_serialized_and_wait(event.SerializePartialAsString(), event.id(), event.type(), false, kPatience,
                                        nullptr, &not_connected) == 0) {
    if (not_connected) throw NotConnected();
    throw OperationTimedOut();
  }
  return event.id();
}

}  // namespace multiplexer::testing
