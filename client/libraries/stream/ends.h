// The two kinds of session, as far as both semantics share them, and the makers of the four that there are.
#pragma once

#include "client/libraries/stream/session.h"

namespace multiplexer::stream {

// The source's thread pushes values in; the stream's thread and the io thread make room.
class Exposer : public Session {
 public:
  using Session::Session;

  // Any thread.
  void expose(const Observable<std::string>& source);
  void stop();
  std::size_t pending();

 protected:
  // Under values_mutex.
  virtual void take(const std::string& value) = 0;
  [[nodiscard]] virtual const flow::Budget& held() const = 0;

  // The stream's thread, once, after the last take(). `error` is the source's, if it had one.
  // `cut_short`: the source did not end; the exposer was closed.
  virtual void on_source_end(const std::optional<std::string>& error, bool cut_short) = 0;

  void on_close() override;
  void on_timer(Timer timer) override;
  void on_suspended(const ChannelError& error) override;
  void on_finished() override;

  std::mutex values_mutex;
  std::condition_variable room;
  std::uint64_t progress = 0;  // under values_mutex: grows whenever a value is no longer held

 private:
  void push(const std::string& value);
  void end(std::optional<std::string> error, bool cut_short = false);

  // Under values_mutex.
  Subscription source_;
  bool stopping_ = false;
  bool source_ended_ = false;
  // Until expose() returns nobody can retry, so a source that runs inside it must not wait for that.
  std::thread::id exposing_thread_ = std::this_thread::get_id();
  std::optional<ChannelError> suspension_;

  std::uint64_t progress_seen_ = 0;
};

class Consumer : public Session {
 public:
  using Session::Session;

  // Any thread, once.
  Subscription subscribe(ObserverPtr<std::string> observer);

 protected:
  Observer<std::string>& observer() { return *observer_; }
  void on_finished() override { observer_.reset(); }

 private:
  std::atomic<bool> subscribed_{false};
  ObserverPtr<std::string> observer_;
};

std::shared_ptr<Exposer> make_broker_exposer(Route route);
std::shared_ptr<Consumer> make_broker_consumer(Route route);
std::shared_ptr<Exposer> make_point_to_point_exposer(Route route);
std::shared_ptr<Consumer> make_point_to_point_consumer(Route route);

}  // namespace multiplexer::stream
