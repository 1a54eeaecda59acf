// expose() sends a local stream through the brokers and consume() gives one. Any thread. Each stream has a client and
// a thread of its own; a consumer's observer runs on that thread and may take as long as it likes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "multiplexer/options.h"
#include "multiplexer/stream/channel_state.h"
#include "multiplexer/stream/observable.h"

namespace multiplexer::stream {

// Leaves a message room for its envelope. A larger value is a std::length_error from on_next().
inline constexpr std::size_t MAX_VALUE_SIZE = MAX_MESSAGE_SIZE - 1024;

enum class Semantics {
  BROKER,          // values alone, to whomever the rules choose for each
  POINT_TO_POINT,  // values and the end, in order and without gaps, to one consumer
};

enum class Reconnect {
  AUTOMATIC,     // after an error the channel goes on trying
  ON_SUBSCRIBE,  // after an error it closes, until someone subscribes to its state again
};

// Times are seconds, negative for no limit. A route that makes no sense is a std::invalid_argument.
struct Route {
  std::vector<std::pair<std::string, std::uint16_t>> brokers;
  std::uint32_t peer_type = 0;
  std::uint32_t type = 0;
  std::optional<std::string> key = {};  // literal; a consumer without one takes every key
  Semantics semantics = Semantics::BROKER;

  // A point-to-point exposer: the consumer's instance id, or 0 for the listening one that the rules choose.
  std::uint64_t to = 0;
  // An open point-to-point stream never reconnects by itself, whatever this says.
  Reconnect reconnect = Reconnect::AUTOMATIC;
  // An exposer through the broker: the SDK's batches, and its confirmed sends, which deliver at least once.
  bool batch = false;
  bool confirm = false;

  // What an exposer holds before on_next() waits, and a consumer before it stops reading or gives no more credit.
  std::size_t capacity = 1024;
  std::size_t capacity_bytes = std::size_t{4} * 1024 * 1024;

  double connect_timeout = 5;  // from the start of connecting to an error on the channel state
  double close_timeout = 10;   // how long closing waits without any progress
  ClientOptions client = {};
};

class Exposer;
class Consumer;

// The sending end of a stream. It closes at the end of its source, at close(), or when it is destroyed.
class [[nodiscard]] Exposed {
 public:
  Exposed(const Observable<std::string>& source, Route route);
  Exposed(Exposed&&) noexcept = default;
  Exposed& operator=(Exposed&& other) noexcept;
  ~Exposed();

  [[nodiscard]] Observable<ChannelState> state() const;
  [[nodiscard]] std::uint64_t instance_id() const;
  // Values taken from the source and not yet written, or, confirmed or point to point, not yet handled.
  [[nodiscard]] std::size_t pending() const;

  // Waits for the channel to close. False at the timeout.
  bool wait(double timeout = -1) const;
  // Unsubscribes from the source, passes on what is pending and closes. From an observer of the state it does not wait.
  void close();

 private:
  std::shared_ptr<Exposer> exposer_;
};

// What a consumer has besides its values.
class ConsumerChannel {
 public:
  explicit ConsumerChannel(Route route);

  [[nodiscard]] Observable<ChannelState> state() const;
  // What a point-to-point exposer puts in Route::to.
  [[nodiscard]] std::uint64_t instance_id() const;
  // Waits for the channel to close, after which its observer is not called again. False at the timeout.
  bool wait(double timeout = -1) const;

 protected:
  [[nodiscard]] Observable<std::string> bytes() const;

 private:
  std::shared_ptr<Consumer> consumer_;
};

namespace detail {

// Passes each value on as `convert` makes it.
template <typename To, typename From, typename Convert>
Observable<To> converted(Observable<From> source, Convert convert) {
  return Observable<To>([source = std::move(source), convert](const ObserverPtr<To>& observer) {
    return source.subscribe([observer, convert](const From& value) { observer->on_next(convert(value)); },
                            [observer](const std::exception_ptr& error) { observer->on_error(error); },
                            [observer] { observer->on_completed(); });
  });
}

template <typename T>
Observable<T> parsed(Observable<std::string> bytes) {
  if constexpr (std::is_same_v<T, std::string>) {
    return bytes;
  } else {
    return converted<T>(std::move(bytes), [](const std::string& serialized) {
      T value;
      if (!value.ParsePartialFromString(serialized) || !value.IsInitialized()) {
        throw std::invalid_argument("it is no valid " + value.GetTypeName());
      }
      return value;
    });
  }
}

template <typename T>
Observable<std::string> serialized(Observable<T> values) {
  if constexpr (std::is_same_v<T, std::string>) {
    return values;
  } else {
    return converted<std::string>(std::move(values), [](const T& value) {
      if (!value.IsInitialized()) {
        throw std::invalid_argument(value.GetTypeName() + " lacks " + value.InitializationErrorString());
      }
      return value.SerializeAsString();
    });
  }
}

}  // namespace detail

// The receiving end of a stream. It takes one subscription, which connects; a second is a std::logic_error.
// Disposing it stops the routing, gives the observer all that was routed before, and closes. dispose() waits for that,
// except inside the observer, where it returns at once and the remaining values follow.
template <typename T>
class [[nodiscard]] Consumed : public ConsumerChannel, public Observable<T> {
 public:
  explicit Consumed(Route route) : ConsumerChannel(std::move(route)), Observable<T>(detail::parsed<T>(bytes())) {}
};

// T is std::string for bytes, or a protobuf message. Connects, and subscribes to `source` before it returns.
// The source's on_next() waits while `capacity` values are pending.
template <typename T>
Exposed expose(Observable<T> source, Route route) {
  return Exposed(detail::serialized(std::move(source)), std::move(route));
}

template <typename T = std::string>
Consumed<T> consume(Route route) {
  return Consumed<T>(std::move(route));
}

}  // namespace multiplexer::stream
