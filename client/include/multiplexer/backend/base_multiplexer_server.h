// A backend on one thread: the one that calls serve_forever(). Only stop() and `working` are for other threads.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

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
  void serve_forever(float poll = 1.0F, float drain_seconds = DEFAULT_DRAIN_SECONDS);
  // Handles one message, or throws OperationTimedOut. Each step of serve_forever() is a call of it.
  virtual void loop_iter(float timeout = -1);
  void stop() { working = false; }
  void close(float timeout = CLOSE_FLUSH_SECONDS);

  void start_draining();
  virtual bool drained() const;
  void set_key_filters(const BasicClient::KeyFilters& filters, BasicClient::AcknowledgedCallback acknowledged = {});
  std::uint64_t dropped_while_closing() const;

  // Keys: "message", "type", "to", "references", "workflow", "multiplexer". Returns a ScheduledMessageTracker.
  std::any send_message(const Kwargs& arguments);

  // For the request being handled.
  void reply(std::string_view payload, std::uint32_t type);
  void report_error(const std::string& message);
  void notify_start();
  void no_response() { answered_ = true; }
  std::uint64_t query_id() const { return current_request().query_id; }
  float time_left() const { return current_request().time_left(); }

 protected:
  BaseMultiplexerServer(const MultiplexerAddresses& addresses, PeerType peer_type, const ClientOptions& options = {});
  // Serves on a client that the caller connected and keeps. close() shuts it down.
  explicit BaseMultiplexerServer(SyncClient* client, PeerType peer_type = 0);

  virtual void handle_message(MultiplexerMessage& message) = 0;

  SyncClient* conn = nullptr;  // null after close()
  // What handle_message() got last, and the connection that it came on. A copy of the pointer keeps the message.
  std::shared_ptr<MultiplexerMessage> last_mxmsg;
  ConnectionWrapper last_connwrap;

 private:
  SyncClient& open_client() const;
  const MessageView& current_request() const;
  std::vector<ConnectionWrapper> start_connecting();
  void step(float timeout);
  void dispatch(const MessageView& request);
  std::shared_ptr<MultiplexerMessage> make_last(const MessageView& request);
  void run_handler(const MessageView& request);

  MultiplexerAddresses addresses_;  // emptied once the connections are started
  std::unique_ptr<SyncClient> owned_client_;
  const MessageView* request_ = nullptr;
  bool answered_ = false;
  bool serving_ = false;         // inside serve_forever()
  bool handler_threw_ = false;   // in this step
  bool last_was_large_ = false;  // so last_mxmsg's buffers are not worth keeping
  std::uint64_t dropped_while_closing_ = 0;
};

}  // namespace multiplexer::backend
