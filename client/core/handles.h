// What is behind the public handles, and the SDK's own way into them.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "client/core/address.h"
#include "multiplexer/message.h"

namespace multiplexer::core {
class Connection;
}

namespace multiplexer::detail {

// Outlives its Connection in the wrappers. Any thread may read all but `connection`.
struct ConnectionState {
  enum Status : std::uint8_t { kStarting, kLive, kOver };

  std::uint64_t client_id = 0;
  std::uint64_t fork_generation = 0;
  core::HostAndPort target;
  core::SocketAddress address{};  // written before any wrapper says that it is resolved
  std::atomic<std::uint64_t> multiplexer_id = 0;
  std::atomic<Status> status = kStarting;
  std::atomic<bool> speaking = false;      // its broker has promised signs of life, and is not silent
  std::atomic<bool> left = false;          // its leaving broker was told that nothing new will come
  core::Connection* connection = nullptr;  // set while it is live; the core's
};

struct Access {
  static ConnectionWrapper wrap(std::shared_ptr<ConnectionState> state, bool resolved) {
    ConnectionWrapper wrapper;
    wrapper.state_ = std::move(state);
    wrapper.resolved_ = resolved;
    return wrapper;
  }

  static ConnectionState* state(const ConnectionWrapper& wrapper) { return wrapper.state_.get(); }

  // Null unless it is live. For the thread in the core, as are the next three.
  static core::Connection* live(const ConnectionWrapper& wrapper) {
    return wrapper.state_ != nullptr ? wrapper.state_->connection : nullptr;
  }

  // Only the core of the lane's client changes it, so that core reads it without the mutex.
  static const ConnectionWrapper& held(const Lane& lane) { return lane.connection_; }

  static bool closed(const Lane& lane) {
    const ConnectionState* held = state(lane.connection_);
    return lane.pinned_ && held != nullptr && (held->status == ConnectionState::kOver || held->left);
  }

  static void bind(Lane& lane, const ConnectionWrapper& connection) {
    if (lane.connection_ == connection) return;
    const std::lock_guard lock(lane.mutex_);
    lane.connection_ = connection;
  }

  static void assign(RawMessage& raw, const MessageView& message) {
    raw.serialized_ = message.serialized;
    raw.id_ = message.id;
    raw.type_ = message.type;
    raw.query_id_ = message.query_id;
    raw.deadline_ = message.deadline;
  }

  template <typename Client>
  static const auto& driver(const Client& client) {
    return client.driver_;
  }
};

// Whether an object that other threads may have shared has come back, and may be used again.
template <typename Object>
bool has_one_owner(const std::shared_ptr<Object>& object) {
  if (object.use_count() != 1) return false;
    // The count was read relaxed, and all that the last other owner did must be acquired.
#ifdef __SANITIZE_THREAD__
  return std::shared_ptr<Object>(object) != nullptr;  // dropping a copy does that, in a way that it can see
#else
  std::atomic_thread_fence(std::memory_order_acquire);
  return true;
#endif
}

}  // namespace multiplexer::detail

namespace multiplexer::core {
using detail::Access;
using detail::ConnectionState;
using detail::has_one_owner;
}  // namespace multiplexer::core
