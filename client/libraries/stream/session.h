// What every end of a stream is built on: one SDK client, the stream's thread, its timers and the channel state.
// The client's io thread only queues events; all virtual functions run on the stream's thread.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <variant>

#include "client/libraries/flow/budget.h"
#include "client/libraries/flow/deadline.h"
#include "client/libraries/stream/state_stream.h"
#include "multiplexer/stream/stream.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::stream {

using Reason = ChannelError::Reason;

class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(Route route);
  virtual ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Any thread.
  [[nodiscard]] Observable<ChannelState> state() const { return states_->observable(); }
  [[nodiscard]] std::uint64_t instance_id() const { return client_.instance_id(); }
  bool wait(double timeout);
  // Has on_close() called, and waits for the end unless this is the stream's thread.
  void close();

 protected:
  enum class Timer { CONNECT, CLOSE, TICK };

  virtual void on_message(const IncomingMessage& incoming) = 0;
  virtual void on_close() = 0;
  // A broker came or went, and brokers() says so already. By default: tells the state, or the loss of the last one.
  virtual void on_connection(const ConnectionWrapper& connection, bool up);
  // Timers fire only while no event waits. By default CONNECT tells that no broker answers.
  virtual void on_timer(Timer timer);
  // Every event has been handled.
  virtual void on_idle() {}
  // The connections were closed for `error`, and stay so until somebody subscribes to the state.
  virtual void on_suspended(const ChannelError& /*error*/) {}
  // The client is shut down and the state has not heard yet: the place to let go of observers and waiters.
  virtual void on_finished() {}

  // Any thread. start() makes the thread and connects; `routed` is whether the rules are to route here.
  void start(bool routed);
  void post(std::function<void()> task);
  [[nodiscard]] bool on_own_thread() const { return std::this_thread::get_id() == thread_id_; }
  [[nodiscard]] const Route& route() const { return route_; }
  ThreadedClient& client() { return client_; }
  void warn(const std::string& text) const;

  // The stream's thread.
  void arm(Timer timer, double seconds);
  void disarm(Timer timer);
  void stop_routing(std::function<void()> acknowledged = {});
  [[nodiscard]] const std::vector<ConnectionWrapper>& brokers() const { return brokers_; }
  [[nodiscard]] bool closing() const { return closing_; }
  [[nodiscard]] std::string unreachable_text() const;
  ChannelState& status() { return status_; }
  void publish();
  // An error that can be retried. With ON_SUBSCRIBE the connections close until then.
  void trouble(Reason reason, const std::string& text, Reconnect reconnect);
  // Ends the session once the current event is handled: with an error that cannot be retried, or completed.
  void finish() { finished_ = true; }
  void finish(Reason reason, const std::string& text);

 private:
  using Event = std::variant<IncomingMessage, std::function<void()>>;

  void arrive(const IncomingMessage& incoming);
  void observe_connection(const ConnectionWrapper& connection, bool up);
  void connect();
  void run();
  void turn();
  void wind_up();

  const Route route_;
  const std::shared_ptr<StateStream> states_ = std::make_shared<StateStream>();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_;
  flow::Budget inbox_;  // the messages among events_: while it is full the client reads nothing
  bool winding_up_ = false;
  bool ended_ = false;

  std::atomic<std::uint64_t> epoch_{0};  // moves on when we close the connections, whose events are then stale
  int live_connections_ = 0;             // the io thread

  // The stream's thread.
  std::array<flow::Clock::time_point, 3> timers_;
  std::vector<ConnectionWrapper> brokers_;
  ChannelState status_;
  std::optional<ChannelError> final_error_;
  bool routed_ = false;
  bool connecting_ = false;  // or connected
  bool closing_ = false;
  bool finished_ = false;

  std::mutex join_mutex_;
  std::thread thread_;
  std::atomic<std::thread::id> thread_id_;
  ThreadedClient client_;
};

}  // namespace multiplexer::stream
