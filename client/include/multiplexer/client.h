// SyncClient: a client that runs only inside its calls, on the one thread that owns it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "multiplexer/basic_client.h"

namespace multiplexer {

namespace detail {
class SyncDriver;
struct Ticket;
}  // namespace detail

// How a queued message stands. A null tracker stands for a message that nothing could take.
class ScheduledMessageTracker {
 public:
  ScheduledMessageTracker() = default;
  explicit ScheduledMessageTracker(std::shared_ptr<detail::Ticket> ticket) : ticket_(std::move(ticket)) {}

  explicit operator bool() const { return ticket_ != nullptr; }
  bool operator==(std::nullptr_t) const { return ticket_ == nullptr; }
  bool operator!=(std::nullptr_t) const { return ticket_ != nullptr; }

  bool in_queue() const;
  bool is_sent() const;  // handed to the kernel; for a confirmed send, confirmed
  bool is_lost() const;

 private:
  std::shared_ptr<detail::Ticket> ticket_;
};

class Client : public BasicClient {
 public:
  using ScheduledMessageTracker = multiplexer::ScheduledMessageTracker;
  using RawMessagePtr = std::shared_ptr<const RawMessage>;

  // While one lives, what is queued gathers and shares system calls; its end, or a call that waits, writes it.
  class Burst {
   public:
    explicit Burst(Client& client);
    Burst(const Burst&) = delete;
    Burst& operator=(const Burst&) = delete;
    ~Burst();

   private:
    std::shared_ptr<detail::SyncDriver> driver_;
  };

  explicit Client(std::uint32_t peer_type, const ClientOptions& options = {});
  // Each call also runs the handlers of `service` that are ready, those of other clients among them.
  Client(asio::io_context& service, std::uint32_t peer_type, const ClientOptions& options = {});
  Client(std::shared_ptr<asio::io_context> service, std::uint32_t peer_type, const ClientOptions& options = {});

  void bind_to_current_thread();

  // None of these throws for a broker that cannot be reached: the client goes on trying.
  ConnectionWrapper connect(const std::string& host, std::uint16_t port, float timeout = DEFAULT_TIMEOUT);
  ConnectionWrapper connect(const TcpEndpoint& endpoint, float timeout = DEFAULT_TIMEOUT);
  ConnectionWrapper async_connect(const std::string& host, std::uint16_t port);
  ConnectionWrapper async_connect(const TcpEndpoint& endpoint);
  bool wait_for_connection(const ConnectionWrapper& connection, float timeout = DEFAULT_TIMEOUT);

  // Throws OperationFailed, OperationTimedOut or NotConnected.
  IncomingMessage query(const std::string& payload, std::uint32_t type, float timeout = DEFAULT_TIMEOUT,
                        LanePtr lane = nullptr, ReceivedCallback received = nullptr);
  IncomingMessage query(const MultiplexerMessage& request, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr,
                        ReceivedCallback received = nullptr);
  IncomingMessage query(const MultiplexerMessage& request, const ConnectionWrapper& connection,
                        float timeout = DEFAULT_TIMEOUT, ReceivedCallback received = nullptr);
  // Is repeated only if its first attempt provably reached nobody.
  IncomingMessage query_at_most_once(const MultiplexerMessage& request, float timeout = DEFAULT_TIMEOUT,
                                     LanePtr lane = nullptr);
  // Of the last query, however it ended. With 2, its request may have run on two backends.
  unsigned int last_query_attempts() const;

  // These return at once, and hold the message while no connection is live.
  ScheduledMessageTracker queue(const MultiplexerMessage& message, float timeout = DEFAULT_TIMEOUT,
                                LanePtr lane = nullptr, SendCallback done = nullptr);
  ScheduledMessageTracker queue(const RawMessagePtr& message, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr,
                                SendCallback done = nullptr);
  ScheduledMessageTracker queue_all(const MultiplexerMessage& message, float timeout = DEFAULT_TIMEOUT,
                                    SendCallback done = nullptr);
  ScheduledMessageTracker queue_all(const RawMessagePtr& message, float timeout = DEFAULT_TIMEOUT,
                                    SendCallback done = nullptr);

  // These return the connection that wrote the message, or throw NotConnected or OperationTimedOut.
  ConnectionWrapper send(const MultiplexerMessage& message, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr);
  ConnectionWrapper send(const MultiplexerMessage& message, const ConnectionWrapper& connection,
                         float timeout = DEFAULT_TIMEOUT);

  // These hold nothing for a connection: with none live they return null or 0, or with a wrapper wait for one.
  ScheduledMessageTracker schedule_one(const MultiplexerMessage& message, float timeout = DEFAULT_TIMEOUT);
  ScheduledMessageTracker schedule_one(const RawMessagePtr& message, float timeout = DEFAULT_TIMEOUT);
  ScheduledMessageTracker schedule_one(const MultiplexerMessage& message, const ConnectionWrapper& connection,
                                       float timeout = DEFAULT_TIMEOUT);
  ScheduledMessageTracker schedule_one(const RawMessagePtr& message, const ConnectionWrapper& connection,
                                       float timeout = DEFAULT_TIMEOUT);
  unsigned int schedule_all(const MultiplexerMessage& message, float timeout = DEFAULT_TIMEOUT,
                            std::vector<ConnectionWrapper>* used = nullptr);
  unsigned int schedule_all(const RawMessagePtr& message, float timeout = DEFAULT_TIMEOUT,
                            std::vector<ConnectionWrapper>* used = nullptr);

  void flush(const ScheduledMessageTracker& tracker, float timeout = DEFAULT_TIMEOUT);
  // True when all that was sent before the call was written.
  bool flush_all(float timeout = DEFAULT_TIMEOUT);

  // These throw OperationTimedOut, or NotConnected when there is no deadline and nothing could arrive.
  std::pair<std::shared_ptr<MultiplexerMessage>, ConnectionWrapper> receive_message(
      float timeout = -1, bool end_on_acknowledgement = false);
  IncomingMessage receive_raw_message(float timeout = -1, bool end_on_acknowledgement = false);
  IncomingMessage read_raw_message(float timeout = -1) { return receive_raw_message(timeout); }
  // Waits for a message, hands `handler` each one that has been read, in place, and returns how many: 0 at the timeout.
  std::size_t receive_views(const ViewHandler& handler, float timeout = -1);
  bool has_incoming_messages() const;

  // Refuses what was read and not yet received, as refuse_arrivals() does for what comes later.
  void refuse_unread();

 private:
  std::shared_ptr<detail::SyncDriver> driver() const;
};

using SyncClient = Client;

}  // namespace multiplexer
