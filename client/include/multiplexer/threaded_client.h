// ThreadedClient: a client with an io thread of its own. Any thread may call it, and its callbacks run on the io
// thread, where a call that would wait throws std::logic_error.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "multiplexer/client.h"  // Result::check() throws SyncClient's exceptions

namespace multiplexer {

namespace detail {
class ThreadedDriver;
}

class ThreadedClient : public BasicClient {
 public:
  enum Outcome { REPLIED, TIMED_OUT, FAILED, NOT_CONNECTED, SHUT_DOWN };

  struct Result {
    Outcome outcome = SHUT_DOWN;
    IncomingMessage reply;
    unsigned int attempts = 0;  // with 2, the request may have run on two backends

    // The reply, or the exception that SyncClient::query() would have thrown.
    const IncomingMessage& check() const&;
    IncomingMessage check() &&;
  };

  using Callback = std::function<void(const Result& result)>;
  using MessageSink = std::function<void(const IncomingMessage& message)>;
  using SearchPolicy = std::function<bool()>;
  using NotifyCallback = std::function<void(unsigned int written, bool not_connected)>;
  using FlushCallback = std::function<void(bool flushed)>;

  // `on_message` gets every message that is not the reply to a query.
  explicit ThreadedClient(std::uint32_t peer_type, MessageSink on_message = nullptr, const ClientOptions& options = {});

  // Takes the sink's place, and gets each message where it was read: no allocation and no copy.
  void set_view_handler(ViewHandler handler);
  // Says whether to answer a search for a backend. Without one, none is answered.
  void set_search_policy(SearchPolicy policy);
  // False leaves confirm() to the program. By default a confirmed send is confirmed when the sink returns or throws.
  void confirm_after_on_message(bool enabled);
  // Keeps messages from the sink, so that a slow consumer leaves its backlog with the brokers. Replies still come.
  void pause_receiving();
  void resume_receiving();

  // True once the broker's welcome came; false when the attempt failed or timed out. The client goes on trying.
  bool connect(const std::string& host, std::uint16_t port, float timeout = DEFAULT_TIMEOUT);
  // Connects to all at once, and returns how many are connected.
  std::size_t connect_all(const std::vector<std::pair<std::string, std::uint16_t>>& addresses,
                          float timeout = DEFAULT_TIMEOUT);

  // Queries that wait for their result.
  Result query(const std::string& payload, std::uint32_t type, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr,
               ReceivedCallback received = nullptr);
  Result query(const MultiplexerMessage& request, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr,
               ReceivedCallback received = nullptr);
  Result query(const MultiplexerMessage& request, const ConnectionWrapper& connection, float timeout = DEFAULT_TIMEOUT,
               ReceivedCallback received = nullptr);

  // Queries that return at once. multiplexer/async_query.h has the form for co_await.
  void query(const std::string& payload, std::uint32_t type, Callback callback, float timeout = DEFAULT_TIMEOUT,
             LanePtr lane = nullptr, ReceivedCallback received = nullptr);
  void query(const MultiplexerMessage& request, Callback callback, float timeout = DEFAULT_TIMEOUT,
             LanePtr lane = nullptr, ReceivedCallback received = nullptr);
  void query(const MultiplexerMessage& request, const ConnectionWrapper& connection, Callback callback,
             float timeout = DEFAULT_TIMEOUT, ReceivedCallback received = nullptr);

  // Queries that are repeated only if their first attempt provably reached nobody.
  Result query_at_most_once(const MultiplexerMessage& request, float timeout = DEFAULT_TIMEOUT, LanePtr lane = nullptr);
  void query_at_most_once(const MultiplexerMessage& request, Callback callback, float timeout = DEFAULT_TIMEOUT,
                          LanePtr lane = nullptr);

  // Sends that return at once, short of max_held_bytes. The message waits DEFAULT_TIMEOUT for a connection or for room.
  void send(const MultiplexerMessage& message);
  void send(const MultiplexerMessage& message, LanePtr lane, SendCallback done = nullptr);
  void send(const MultiplexerMessage& message, const ConnectionWrapper& connection, SendCallback done = nullptr);
  void send_all(const MultiplexerMessage& message, SendCallback done = nullptr);

  // Sends that wait, and return 1 once the message, or one copy of it, is written; else 0.
  unsigned int send(const MultiplexerMessage& message, float timeout);
  unsigned int send(const MultiplexerMessage& message, LanePtr lane, float timeout);
  unsigned int send(const MultiplexerMessage& message, const ConnectionWrapper& connection, float timeout);
  unsigned int send_all(const MultiplexerMessage& message, float timeout);

  // A message serialized already, with the id and type that a drop is reported by.
  void send_serialized(const std::string& serialized, std::uint64_t id, std::uint32_t type, LanePtr lane = nullptr,
                       float timeout = DEFAULT_TIMEOUT, SendCallback done = nullptr);
  void send_all_serialized(const std::string& serialized, std::uint64_t id, std::uint32_t type,
                           float timeout = DEFAULT_TIMEOUT, SendCallback done = nullptr);
  // The waiting sends, for such a message. `not_connected` tells a lost message or no connection from a timeout.
  unsigned int send_serialized_and_wait(const std::string& serialized, std::uint64_t id, std::uint32_t type, bool all,
                                        float timeout, LanePtr lane = nullptr, bool* not_connected = nullptr);
  void send_serialized_with_callback(const std::string& serialized, std::uint64_t id, std::uint32_t type, bool all,
                                     float timeout, SendCallback done, LanePtr lane = nullptr);
  void send_serialized_and_notify(const std::string& serialized, std::uint64_t id, std::uint32_t type, bool all,
                                  float timeout, NotifyCallback done, LanePtr lane = nullptr);

  // True when all that was sent before the call was written.
  bool flush_all(float timeout = DEFAULT_TIMEOUT);
  void flush_all_with_callback(float timeout, FlushCallback done);

  // Forgets the ended queries, whose late replies then reach the sink.
  void forget_finished_ids();

 private:
  detail::ThreadedDriver& driver() const;
};

}  // namespace multiplexer
