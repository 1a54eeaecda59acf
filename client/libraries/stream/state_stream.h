// One channel's state stream: its subscribers, in generations that an error ends. Any thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "multiplexer/stream/channel_state.h"

namespace multiplexer::stream {

// Observers are called in order, one at a time and under no lock, by whichever thread finds nobody else doing it.
class StateStream : public std::enable_shared_from_this<StateStream> {
 public:
  // `reconnect` is called for the first subscriber after an error that can be retried.
  void on_resubscribe(std::function<void()> reconnect);

  // A subscriber first hears the last state, or the end if there was one.
  Observable<ChannelState> observable();

  // Fills in the generation.
  void publish(ChannelState state);
  // Ends the generation, and the stream too if the error cannot be retried. False if nobody was subscribed.
  bool fail(const ChannelError& error);
  void complete();

 private:
  struct Subscriber {
    ObserverPtr<ChannelState> observer;  // null once disposed
  };
  struct Notice {
    std::shared_ptr<Subscriber> subscriber;
    std::optional<ChannelState> state;
    std::exception_ptr error;  // with neither, the completion
  };

  Subscription subscribe(ObserverPtr<ChannelState> observer);
  void dispose(const std::shared_ptr<Subscriber>& subscriber);
  bool end_generation(const std::exception_ptr& error, bool last);
  void tell(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable told_;
  std::function<void()> reconnect_;
  std::vector<std::shared_ptr<Subscriber>> subscribers_;
  std::deque<Notice> notices_;  // grows only while an observer is being called
  std::thread::id teller_;
  const Subscriber* being_told_ = nullptr;
  std::optional<ChannelState> last_;
  std::uint64_t generation_ = 0;
  bool awaits_retry_ = false;
  bool ended_ = false;
  std::exception_ptr final_error_;
};

}  // namespace multiplexer::stream
