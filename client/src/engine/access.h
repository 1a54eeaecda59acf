// What is behind the public handles, and the SDK's own way into them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/src/engine/address.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::detail {

class Connection;

// Outlives its Connection in the wrappers. Any thread may read all but `connection`.
struct ConnectionState {
  enum Status : std::uint8_t { kStarting, kLive, kOver };

  std::uint64_t client_id = 0;
  std::uint64_t fork_generation = 0;
  HostAndPort target;
  SocketAddress address{};  // written before any wrapper says that it is resolved
  std::atomic<std::uint64_t> multiplexer_id = 0;
  std::atomic<Status> status = kStarting;
  std::atomic<bool> left = false;    // its leaving broker was told that nothing new will come
  Connection* connection = nullptr;  // set while it is live; under the engine's lock
};

struct Access {
  static ConnectionWrapper wrap(std::shared_ptr<ConnectionState> state, bool resolved) {
    ConnectionWrapper wrapper;
    wrapper.state_ = std::move(state);
    wrapper.resolved_ = resolved;
    return wrapper;
  }

  static ConnectionState* state(const ConnectionWrapper& wrapper) { return wrapper.state_.get(); }

  // Null unless it is live. Under the engine's lock.
  static Connection* live(const ConnectionWrapper& wrapper) {
    return wrapper.state_ != nullptr ? wrapper.state_->connection : nullptr;
  }

  static void bind(Lane& lane, const ConnectionWrapper& connection) {
    const std::lock_guard lock(lane.mutex_);
    if (lane.connection_ != connection) lane.connection_ = connection;
  }

  static void assign(RawMessage& raw, const MessageView& message) {
    raw.serialized_ = message.serialized;
    raw.id_ = message.id;
    raw.type_ = message.type;
  }

  static const std::shared_ptr<Driver>& driver(const BasicClient& client) { return client.driver_; }
};

}  // namespace multiplexer::detail
