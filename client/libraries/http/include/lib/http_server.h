// A small HTTP server for probes and metrics. It serves on a thread of its own; its methods may be called from any.
#pragma once

#include <asio/ip/tcp.hpp>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace mx {

// Gets the request target as it was sent, query string included, fills in the body and returns the status.
using HttpHandler = std::function<int(const std::string& path, std::string& body)>;

// The same, with `content_type`, which arrives as "text/plain".
using HttpTypedHandler = std::function<int(const std::string& path, std::string& body, std::string& content_type)>;

// Answers one request for each connection. The handler runs on the server's thread, for one request at a time; if it
// throws, or returns a status outside 100 to 599, the answer is 500. HEAD and OPTIONS run it as GET does. Other methods
// get 405, a head over kMaxHeadBytes gets 431, and what is not HTTP gets 400.
class HttpServer {
 public:
  static constexpr std::size_t kMaxHeadBytes = 8192;
  static constexpr std::size_t kMaxConnections = 16;  // one more is closed at once
  static constexpr float kDefaultTimeoutSeconds = 10;

  // Binds and starts serving, or throws std::system_error. A connection has `timeout` seconds from its accept to send
  // its request and take the answer; a negative one sets no deadline.
  HttpServer(const asio::ip::tcp::endpoint& endpoint, HttpHandler handler, float timeout = kDefaultTimeoutSeconds,
             std::size_t max_connections = kMaxConnections);
  HttpServer(const asio::ip::tcp::endpoint& endpoint, HttpTypedHandler handler, float timeout = kDefaultTimeoutSeconds,
             std::size_t max_connections = kMaxConnections);

  template <typename Handler>
  HttpServer(const asio::ip::tcp::endpoint& endpoint, Handler handler, std::chrono::duration<float> timeout)
      : HttpServer(endpoint, std::move(handler), timeout.count()) {}

  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  // The port that is bound: the system's choice, for port 0.
  std::uint16_t port() const { return port_; }

  // Lets a running handler finish, closes the listener and every connection, and joins the thread. Called from the
  // handler it cannot wait, and the rest happens when the handler returns.
  void stop();

 private:
  class Service;
  std::unique_ptr<Service> service_;
  std::uint16_t port_;
};

}  // namespace mx
