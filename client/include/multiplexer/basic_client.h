// What SyncClient and ThreadedClient have in common. Each of the two says which threads may call it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "multiplexer/connection.h"
#include "multiplexer/defaults.h"
#include "multiplexer/errors.h"
#include "multiplexer/event.h"
#include "multiplexer/log_summary.h"
#include "multiplexer/message.h"
#include "multiplexer/options.h"

namespace multiplexer {

namespace detail {
class Driver;
}

// Hears the instance id of each backend that acknowledges a request with REQUEST_RECEIVED.
using ReceivedCallback = std::function<void(std::uint64_t backend)>;
// Hears 1 once the message is written, or confirmed if it is a confirmed send, and 0 once it is given up on.
using SendCallback = std::function<void(unsigned int written)>;
using ViewHandler = std::function<void(const MessageView& message)>;

class BasicClient {
 public:
  using MxClientError = multiplexer::MxClientError;
  using NotConnected = multiplexer::NotConnected;
  using OperationTimedOut = multiplexer::OperationTimedOut;
  using OperationFailed = multiplexer::OperationFailed;
  using UsedAfterFork = multiplexer::UsedAfterFork;

  using Delivery = multiplexer::Delivery;
  using SendCallback = multiplexer::SendCallback;
  using KeyFilters = multiplexer::KeyFilters;
  using AcknowledgedCallback = std::function<void()>;
  using DropObserver = std::function<void(std::uint64_t message_id, DropReason reason)>;
  using LossObserver = std::function<void(const LossNotice& notice)>;
  using RefusalObserver = std::function<void(const std::string& reason)>;
  using ConnectionObserver = std::function<void(const ConnectionWrapper& connection, bool up)>;
  using SnapshotObserver = std::function<void()>;
  using SilenceObserver = std::function<void(const ConnectionWrapper& connection, bool silent)>;

  // The first kind of drop_lines() that is the program's to use.
  static constexpr unsigned OWN_LINES = 64;

  std::uint64_t instance_id() const;
  std::uint32_t client_type() const;
  std::uint64_t random64() const;  // never 0
  bool orphaned() const;           // made before a fork(), and this is the child
  MultiplexerMessage new_message(std::uint32_t type, std::string payload = {}) const;

  std::size_t connections_count() const;
  // Why the last connection to a broker, or the last attempt at one, ended. Empty while it is connected.
  std::string connection_error(const std::string& host, std::uint16_t port) const;
  // Drops a broker given to connect(), and says whether the client had it.
  bool disconnect(const std::string& host, std::uint16_t port);
  bool disconnect(const TcpEndpoint& endpoint);

  // Sends without allocating, and waits only at max_held_bytes. The bytes are copied once, into the frame. Returns the
  // message's id. Throws NotConnected for a pinned lane that is closed.
  std::uint64_t send_view(const MessageView& message, float timeout = DEFAULT_TIMEOUT, const LanePtr& lane = nullptr);
  // The same for the bytes of a std::span, or of any other contiguous container.
  template <typename Span>
  std::uint64_t send_span(std::uint32_t type, const Span& payload, float timeout = DEFAULT_TIMEOUT,
                          const LanePtr& lane = nullptr) {
    return send_bytes(type, bytes_of(payload), nullptr, timeout, lane);
  }
  template <typename Span>
  std::uint64_t send_span(std::uint32_t type, const Span& payload, std::string_view key,
                          float timeout = DEFAULT_TIMEOUT, const LanePtr& lane = nullptr) {
    return send_bytes(type, bytes_of(payload), &key, timeout, lane);
  }
  // Answers `request` the way it came.
  void reply_view(const MessageView& request, std::string_view payload, std::uint32_t type);

  // `acknowledged` runs once every broker has the change and all that they routed before it was handed to the program.
  void set_routing(const Routing& routing, AcknowledgedCallback acknowledged = {});
  void set_key_filters(const KeyFilters& filters, AcknowledgedCallback acknowledged = {});
  Routing routing() const;
  KeyFilters key_filters() const;
  // Why a broker refused the filters that were set last; else empty. Those before them stay in force.
  std::string key_filters_error() const;
  bool routing_acknowledged() const;

  // From now on a request is answered with DELIVERY_ERROR as it arrives, so that its sender tries elsewhere.
  void refuse_arrivals();

  void set_delivery(std::uint32_t type, const Delivery& delivery);
  void set_delivery(std::uint32_t type, const std::string& key, const Delivery& delivery);
  void clear_delivery(std::uint32_t type);
  void clear_delivery(std::uint32_t type, const std::string& key);

  // Tells the producer of a confirmed send how it ended. Nothing happens for any other message.
  void confirm(const MultiplexerMessage& message, Confirmed outcome);
  void confirm(const MessageView& message, Confirmed outcome);
  void processed(const MultiplexerMessage& message) { confirm(message, Confirmed::PROCESSED); }
  void processed(const MessageView& message) { confirm(message, Confirmed::PROCESSED); }
  std::size_t unconfirmed() const;
  std::uint64_t sent_again() const;
  std::size_t confirmations_owed() const;

  // Hears of each message that this client gave up on.
  void set_drop_observer(DropObserver observer);
  // Hears that there is or may be a gap in what this client gets: why, through which broker, when, and of which types.
  void set_loss_observer(LossObserver observer);
  // Hears why a broker refused key filters.
  void set_refusal_observer(RefusalObserver observer);
  // Hears of each welcome, and of the end of each welcomed connection.
  void set_connection_observer(ConnectionObserver observer);
  // Hears of a broker that gives no sign of life on a connection that has not ended, and when it speaks again.
  void set_silence_observer(SilenceObserver observer);

  // Hears when the retained values that connecting or a change of filters called for have all been handed over.
  void set_snapshot_observer(SnapshotObserver observer);
  // Whether a broker is connected, and no such value is still to come.
  bool snapshot_complete() const;
  // Messages that this client left out under `latest`, because the program was behind and a newer one had come.
  std::uint64_t superseded() const;
  std::uint64_t dropped() const;
  std::uint64_t dropped_while_closing() const;
  std::size_t held_for_a_connection() const;
  LogSummary& drop_lines();

  // Writes what was sent, for `timeout` at most, then closes each connection and waits for the broker to do the same.
  void shutdown(float timeout = CLOSE_FLUSH_SECONDS);

 protected:
  explicit BasicClient(std::shared_ptr<detail::Driver> driver);
  BasicClient(BasicClient&& other) noexcept;
  BasicClient& operator=(BasicClient&& other) noexcept;
  ~BasicClient();

  std::shared_ptr<detail::Driver> driver_;

 private:
  friend detail::Access;

  std::uint64_t send_bytes(std::uint32_t type, std::string_view payload, const std::string_view* key, float timeout,
                           const LanePtr& lane);
};

}  // namespace multiplexer
