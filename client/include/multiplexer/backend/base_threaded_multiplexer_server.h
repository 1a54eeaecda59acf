// A backend whose handlers run on worker threads, behind an io thread that keeps the connections alive. Any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "multiplexer/backend/server.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::backend {

struct ThreadedServerOptions {
  std::size_t workers = 1;
  std::size_t queue_size = 1024;  // requests waiting for a worker, up to 64 MiB; the rest stay with the brokers
  bool decline_searches_when_full = false;
  float connect_timeout = DEFAULT_TIMEOUT;
  Routing drain_routing = direct_only_routing();
  ClientOptions client;
};

// A message for a handler, which may keep it and answer later from any thread. A confirmed send is confirmed when its
// Request is destroyed. A drain waits for a kept one until it is answered and confirmed.
class Request {
 public:
  using Count = std::shared_ptr<std::atomic<std::size_t>>;

  // Counts in `under_way` for as long as its sender waits for something.
  Request(std::shared_ptr<detail::Driver> driver, const MessageView& message, Count under_way);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  const MultiplexerMessage& mxmsg() const { return message_; }
  const ConnectionWrapper& connection() const { return connection_; }
  // As in MessageView.
  std::uint64_t query_id() const { return query_id_; }
  float time_left() const { return detail::seconds_until(deadline_); }

  void reply(std::string_view payload, std::uint32_t type);
  // Fills in the id, sender, to, references and workflow that `message` leaves empty.
  void reply(MultiplexerMessage message);
  void report_error(const std::string& message);
  void notify_start();
  void no_response() { mark_answered(); }

  template <typename Proto>
  Proto parse_message() const {
    return multiplexer::parse_message<Proto>(message_);
  }

 private:
  friend class BaseThreadedMultiplexerServer;

  MessageView view() const;
  // Returns whether it was answered before.
  bool mark_answered();

  std::shared_ptr<detail::Driver> driver_;
  Count under_way_;
  MultiplexerMessage message_;
  ConnectionWrapper connection_;
  std::uint64_t query_id_;
  std::chrono::steady_clock::time_point deadline_;
  std::atomic<bool> owes_reply_;  // so a repeat of its query waits for it
  std::atomic<bool> answered_ = false;
  std::atomic<Confirmed> outcome_ = Confirmed::PROCESSED;
  std::atomic<bool> owes_confirmation_ = true;
};

using RequestPtr = std::shared_ptr<Request>;

class BaseThreadedMultiplexerServer : public Server {
 public:
  using Options = ThreadedServerOptions;

  // Too late for a subclass's handlers: one that may still be connected calls close() in its own destructor.
  ~BaseThreadedMultiplexerServer() override;

  // Starts the workers and connects to every address, once.
  void connect();
  // Connects, and waits until stop(), close() or the end of a drain; then closes.
  void serve_forever(float poll = 1.0F, float drain_seconds = DEFAULT_DRAIN_SECONDS);
  void stop();
  // Refuses what arrives, lets the workers finish the queue, and shuts the client down. Not from a handler.
  void close(float timeout = CLOSE_FLUSH_SECONDS);

  void start_draining();
  virtual bool drained() const;
  void set_key_filters(const BasicClient::KeyFilters& filters, BasicClient::AcknowledgedCallback acknowledged = {});

  std::size_t pending() const;    // requests queued or in a handler
  std::uint64_t dropped() const;  // requests turned away for want of room: see docs/delivery.md
  std::uint64_t dropped_while_closing() const { return client_.dropped_while_closing(); }
  ThreadedClient& client() { return client_; }

 protected:
  BaseThreadedMultiplexerServer(const MultiplexerAddresses& addresses, PeerType peer_type, const Options& options = {});

  virtual void handle_message(const RequestPtr& request) = 0;

 private:
  struct Pool;

  void take(const MessageView& message);
  void set_full(bool full);
  bool answers_search() const;
  void work();
  void run_handler(const RequestPtr& request);
  void refuse(Request& request);
  void serve(float poll);

  std::unique_ptr<Pool> pool_;
  ThreadedClient client_;
};

}  // namespace multiplexer::backend
