// Handles on a client's connections: ConnectionWrapper names one, and a Lane keeps a stream on one. Any thread.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "multiplexer/asio_types.h"

namespace multiplexer {

namespace detail {
struct Access;
struct ConnectionState;
}  // namespace detail

// One connection, from its first attempt to its end; a reconnect is another. It keeps nothing open.
class ConnectionWrapper {
 public:
  ConnectionWrapper() = default;

  // True from the start of the attempt until the connection fails or ends.
  explicit operator bool() const;
  // True from the broker's welcome until the connection ends.
  bool connected() const;
  // Connected to mxd, and that has given a sign of life within the last second or so, as it does to a sender it holds.
  bool speaking() const;

  // The host and port given to connect().
  const std::pair<std::string, std::uint16_t>& target() const;
  // The address in use; a default endpoint when the wrapper was made before its name resolved.
  TcpEndpoint endpoint() const;
  // The broker's instance id; 0 before its welcome.
  std::uint64_t multiplexer_id() const;

  bool operator==(const ConnectionWrapper& other) const { return state_ == other.state_; }
  bool operator!=(const ConnectionWrapper& other) const { return state_ != other.state_; }

 private:
  friend detail::Access;

  std::shared_ptr<detail::ConnectionState> state_;
  bool resolved_ = false;
};

// Takes the connection of its first message and keeps to it. When that ends, a pinned lane refuses and any other moves.
class Lane {
 public:
  explicit Lane(bool pinned = false);
  explicit Lane(ConnectionWrapper connection, bool pinned = false);

  ConnectionWrapper connection() const;
  bool holds_connection() const;  // it took one, live or not
  bool connected() const;
  bool closed() const;  // pinned, and its connection ended or its broker left
  bool pinned() const;

 private:
  friend detail::Access;

  void check_process() const;

  const bool pinned_;
  const std::uint64_t fork_generation_;
  mutable std::mutex mutex_;
  ConnectionWrapper connection_;
};

using LanePtr = std::shared_ptr<Lane>;

}  // namespace multiplexer
