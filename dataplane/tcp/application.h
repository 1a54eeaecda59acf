// What a stack tells its user. Called on the stack's thread, from Stack::receive and Stack::advance only.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace mx::tcp {

class Connection;

enum class Failure : std::uint8_t { kNone, kRefused, kReset, kTimedOut, kUnreachable };

// A callback may use any connection, and close it too. Nothing is reported about a connection once it was closed.
class Application {
 public:
  Application() = default;
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  virtual ~Application() = default;

  // The handshake is complete. The application holds the connection until it calls `close` or `abort`.
  virtual void on_open(Connection& connection) = 0;
  // Where the application would copy the stream's next bytes, if anywhere. The stack may write there, and give
  // `on_data` bytes that begin there.
  virtual std::span<char> input_space(Connection& /*connection*/) { return {}; }
  // The next bytes of the stream, valid during the call.
  virtual void on_data(Connection& connection, std::string_view bytes) = 0;
  // The other side has sent all that it will. Sending to it still works.
  virtual void on_end_of_stream(Connection& connection) = 0;
  // After a short `send`: there is room again, or `failure()` says that there never will be.
  virtual void on_writable(Connection& connection) = 0;
  // The connection is dead. It comes after all bytes that arrived in order, and so waits while reading is paused.
  virtual void on_failure(Connection& connection, Failure failure) = 0;
};

}  // namespace mx::tcp
