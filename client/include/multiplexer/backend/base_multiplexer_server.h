// A backend on one thread: the one that calls serve_forever(). Only stop() and `working` are for other threads.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lib/kwargs.h"
#include "multiplexer/backend/server.h"
#include "multiplexer/client.h"

namespace multiplexer::backend {

class BaseMultiplexerServer : public Server {
 public:
  // Values of send_message()'s "multiplexer".
  static constexpr int ONE = 1;
  static constexpr int ALL = 2;

  ~BaseMultiplexerServer() override;

  // Connects to every address and waits for the handshakes, DEFAULT_TIMEOUT at most. serve_forever() does not need it.
  void connect();
  // Serves until `working` is cleared or a drain is over, then closes.
  void serve_forever(float poll = 1.0F, float drain_seconds = 0.0F);
  // Handles one message, or throws OperationTimedOut.
  void loop_iter(float timeout = DEFAULT_TIMEOUT);
  void stop() { working = false; }
  void close(float timeout = CLOSE_FLUSH_SECONDS);

  void start_draining();
  virtual bool drained() const;
  void set_key_filters(const BasicClient::KeyFilters& filters, std::function<void()> acknowledged = {});
  std::uint64_t dropped_while_closing() const;

  // Keys: "message", "type", "to", "references", "workflow", "multiplexer". Returns a ScheduledMessageTracker.
  std::any send_message(const mx::util::kwargs::Kwargs& arguments);

  // For the request being handled.
  void reply(std::string_view payload, std::uint32_t type);
  void report_error(const std::string& message);
  void notify_start();
  void no_response() { answered_ = true; }

  template <typename Proto>
  static Proto parse_message(const MultiplexerMessage& message) {
    return multiplexer::parse_message<Proto>(message);
  }

 protected:
  BaseMultiplexerServer(const MultiplexerAddresses& addresses, std::uint32_t peer_type,
                        const ClientOptions& options = {});
  // Serves on a client that the caller connected and keeps. close() shuts it down.
  explicit BaseMultiplexerServer(SyncClient* client, std::uint32_t peer_type = 0);

  virtual void handle_message(MultiplexerMessage& message) = 0;

  SyncClient* conn = nullptr;  // null after close()

 private:
  SyncClient& open_client() const;
  const MessageView& current_request() const;
  std::vector<ConnectionWrapper> start_connecting();
  bool serve_one(float timeout, bool end_on_acknowledgement);
  void dispatch(const MessageView& request);
  void run_handler(const MessageView& request);

  MultiplexerAddresses addresses_;  // emptied once the connections are started
  std::unique_ptr<SyncClient> owned_client_;
  std::unique_ptr<MultiplexerMessage> spare_message_;
  const MessageView* request_ = nullptr;
  bool answered_ = false;
  std::uint64_t dropped_while_closing_ = 0;
};

}  // namespace multiplexer::backend
