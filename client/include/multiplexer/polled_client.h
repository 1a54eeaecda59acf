// PolledClient: the client that the others are built on, for a program that owns its loop. One thread at a time. It has
// no thread, lock or callback, writes no log, and once it is warm allocates nothing for a message or a query.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "multiplexer/errors.h"
#include "multiplexer/event.h"
#include "multiplexer/options.h"

namespace multiplexer {

namespace detail {
class Platform;
struct Polled;
}  // namespace detail

// A received message that outlasts its poll, with no copy. It keeps the whole block that it was read into, 256 KiB or
// more. It may go to any thread, and outlive its client.
class RetainedView {
 public:
  RetainedView() = default;
  RetainedView(RetainedView&& other) noexcept = default;
  RetainedView& operator=(RetainedView&& other) noexcept;
  ~RetainedView();

  const MessageView& operator*() const { return view_; }
  const MessageView* operator->() const { return &view_; }

 private:
  friend class PolledClient;

  MessageView view_;
  std::shared_ptr<void> block_;
};

struct SendOptions {
  float timeout = DEFAULT_TIMEOUT;  // of the wait for a connection or for room; of each stage of a query
  LanePtr lane;
  std::uint64_t token = 0;    // comes back in the event that ends it. A send with 0 has none
  bool all = false;           // a copy through every broker; not for a query
  bool at_most_once = false;  // of a query: it is repeated only if its first attempt provably reached nobody
};

class PolledClient {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit PolledClient(std::uint32_t peer_type, const ClientOptions& options = {});
  // On a clock and links of the SDK's own making.
  PolledClient(std::uint32_t peer_type, const ClientOptions& options, std::unique_ptr<detail::Platform> platform);
  PolledClient(PolledClient&& other) noexcept;
  PolledClient& operator=(PolledClient&& other) noexcept;
  // Shuts down and polls until ended(), unless the program has. It refuses what was not polled, and logs what it gives
  // up on.
  ~PolledClient();

  std::uint64_t instance_id() const;

  // Starts to connect, and keeps trying. A CONNECTED event tells of each welcome.
  ConnectionWrapper connect(const std::string& host, std::uint16_t port);
  bool disconnect(const std::string& host, std::uint16_t port);
  std::size_t connections_count() const;
  std::string connection_error(const std::string& host, std::uint16_t port) const;

  // Writes and reads what it can, and fills `events`. Returns how many: 0 only after waiting for `timeout`, or once it
  // has ended. What they point to lasts until the next poll.
  std::size_t poll(Event* events, std::size_t capacity, float timeout = 0);
  template <typename Events, typename = decltype(std::data(std::declval<Events&>()))>
  std::size_t poll(Events&& events, float timeout = 0) {
    return poll(std::data(events), std::size(events), timeout);
  }
  // For another event loop: poll when the descriptor is readable, and at the deadline, which any call may bring nearer.
  int descriptor() const;
  TimePoint next_deadline() const;

  // What is sent leaves with the next poll() or write(), or when about 120 KB have gathered. These throw NotConnected
  // after shutdown().

  // Returns where the program writes `payload_bytes` of payload for `message`, whose own is not used; null at
  // max_held_bytes. commit() must be the next call, or the message is not sent.
  char* claim(const MessageView& message, std::size_t payload_bytes, const SendOptions& options = {});
  // Returns the message's id.
  std::uint64_t commit();
  // The same with one copy; 0 at max_held_bytes.
  std::uint64_t send(const MessageView& message, const SendOptions& options = {});
  // The same for the bytes of a std::span or any other contiguous container, and the fastest way to send them.
  template <typename Span>
  std::uint64_t send_span(std::uint32_t type, const Span& payload) {
    return send_bytes(type, bytes_of(payload), nullptr);
  }
  template <typename Span>
  std::uint64_t send_span(std::uint32_t type, const Span& payload, std::string_view key) {
    return send_bytes(type, bytes_of(payload), &key);
  }
  // Answers `request` the way it came, beyond max_held_bytes too.
  void reply(const MessageView& request, std::string_view payload, std::uint32_t type);
  // Ends with REPLIED, FAILED, TIMED_OUT, NOT_CONNECTED or SHUT_DOWN.
  void query(const MessageView& request, const SendOptions& options);
  void write();
  // Lets the batches go. Ends with WRITTEN once all that was sent before is, else with GIVEN_UP or TIMED_OUT.
  void flush(std::uint64_t token, float timeout = DEFAULT_TIMEOUT);
  // No key: for the whole type. No delivery: clears it.
  void set_delivery(std::uint32_t type, const std::optional<Delivery>& delivery,
                    const std::optional<std::string>& key = std::nullopt);

  // Throws std::invalid_argument for a view that is not from the last poll.
  RetainedView retain(const MessageView& message);
  // The memory that retained views keep.
  std::size_t retained_bytes() const;
  // Tells the producer of a confirmed send how it ended. Nothing happens for any other message.
  void confirm(const MessageView& message, Confirmed outcome = Confirmed::PROCESSED);
  // Whether a broker is connected, and every retained value that the brokers have for this client has been returned.
  bool snapshot_complete() const;
  // Messages that this client left out under `latest`, because the program was behind and a newer one had come.
  std::uint64_t superseded() const;
  // While it is paused, poll() returns no MESSAGE, and the backlog stays with the brokers.
  void set_paused(bool paused);
  // Whether a search for a backend is answered; by default it is not. A PING always is.
  void set_answers_searches(bool answers);
  // From now on a request is answered with DELIVERY_ERROR as it arrives, so that its sender tries elsewhere.
  void refuse_arrivals();
  // These end with ACKNOWLEDGED, REFUSED or SHUT_DOWN.
  void set_routing(const Routing& routing, std::uint64_t token = 0);
  void set_key_filters(const KeyFilters& filters, std::uint64_t token = 0);

  // Returns at once. The polls that follow write what was sent and return what was routed here, for `timeout` at most.
  // They then refuse the rest, and close each connection.
  void shutdown(float timeout = CLOSE_FLUSH_SECONDS);
  // It has shut down, and has no event left.
  bool ended() const;

 private:
  std::uint64_t send_bytes(std::uint32_t type, std::string_view payload, const std::string_view* key);

  std::unique_ptr<detail::Polled> state_;
};

}  // namespace multiplexer
