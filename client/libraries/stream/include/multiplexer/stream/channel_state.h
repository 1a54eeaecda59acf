// What a stream's channel-state stream carries: the network's side of things, apart from the values. Any thread.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "multiplexer/stream/observable.h"

namespace multiplexer::stream {

struct ChannelState {
  enum class Phase {
    LISTENING,  // a point-to-point consumer that an exposer can now reach
    CONNECTED,  // values flow
  };

  Phase phase = Phase::CONNECTED;
  std::uint64_t generation = 0;  // the errors before this state: more than 0 after a reconnect
  std::size_t brokers = 0;       // connected now
  std::uint64_t peer = 0;        // point to point: the other end's instance id
  std::uint64_t position = 0;    // point to point: how many of the source's values come before this connection's first
  std::uint64_t lost = 0;        // through the broker: values that reached no consumer, or that this one could not take
};

class ChannelError : public std::runtime_error {
 public:
  enum class Reason {
    UNREACHABLE,      // no broker answered within connect_timeout
    CONNECTION_LOST,  // to the last broker, or to the one that a point-to-point stream was pinned to
    NO_PEER,          // no consumer accepted the stream within connect_timeout
    PEER_GONE,        // the other end vanished, left or gave the stream up
    GAP,              // a value is missing from a point-to-point stream
    BAD_VALUE,        // a value does not parse, or its observer threw
    UNFINISHED,       // the channel closed with values that it could not pass on
  };

  ChannelError(Reason reason, const std::string& text, bool can_retry)
      : std::runtime_error(text), reason_(reason), can_retry_(can_retry) {}

  [[nodiscard]] Reason reason() const { return reason_; }
  // Whether subscribing to the channel state again reconnects. If not, it only repeats this error.
  [[nodiscard]] bool can_retry() const { return can_retry_; }

 private:
  Reason reason_;
  bool can_retry_;
};

// On the value stream of a point-to-point consumer: the exposed source ended with an error that had this text.
class RemoteError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Subscribes to `state` again after each error that can be retried, and shows that error to `on_retry` alone.
Observable<ChannelState> retry(Observable<ChannelState> state, std::function<void(const ChannelError&)> on_retry = {});

// The what() of an error.
std::string describe(const std::exception_ptr& error);

}  // namespace multiplexer::stream
