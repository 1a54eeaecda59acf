// Tells a channel's states to their subscribers. Any thread.
#include "client/libraries/stream/state_stream.h"

#include "multiplexer/log_summary.h"

namespace multiplexer::stream {

void StateStream::on_resubscribe(std::function<void()> reconnect) {
  const std::lock_guard lock(mutex_);
  reconnect_ = std::move(reconnect);
}

Observable<ChannelState> StateStream::observable() {
  return Observable<ChannelState>(
      [self = shared_from_this()](ObserverPtr<ChannelState> observer) { return self->subscribe(std::move(observer)); });
}

Subscription StateStream::subscribe(ObserverPtr<ChannelState> observer) {
  const auto subscriber = std::make_shared<Subscriber>(Subscriber{std::move(observer)});
  std::unique_lock lock(mutex_);
  std::function<void()> reconnect;
  if (ended_) {
    notices_.push_back({subscriber, std::nullopt, final_error_});
  } else {
    subscribers_.push_back(subscriber);
    if (last_) {
      notices_.push_back({subscriber, last_, nullptr});
    } else if (std::exchange(awaits_retry_, false)) {
      reconnect = reconnect_;
    }
  }
  tell(lock);
  lock.unlock();
  if (reconnect) {
    reconnect();
  }
  return Subscription([self = shared_from_this(), subscriber] { self->dispose(subscriber); });
}

void StateStream::dispose(const std::shared_ptr<Subscriber>& subscriber) {
  ObserverPtr<ChannelState> released;
  std::unique_lock lock(mutex_);
  released.swap(subscriber->observer);
  std::erase(subscribers_, subscriber);
  told_.wait(lock, [&] { return being_told_ != subscriber.get() || teller_ == std::this_thread::get_id(); });
}

void StateStream::publish(ChannelState state) {
  std::unique_lock lock(mutex_);
  state.generation = generation_;
  last_ = state;
  awaits_retry_ = false;
  for (const auto& subscriber : subscribers_) {
    notices_.push_back({subscriber, state, nullptr});
  }
  tell(lock);
}

bool StateStream::fail(const ChannelError& error) {
  return end_generation(std::make_exception_ptr(error), !error.can_retry());
}

void StateStream::complete() { end_generation(nullptr, true); }

bool StateStream::end_generation(const std::exception_ptr& error, bool last) {
  std::unique_lock lock(mutex_);
  ++generation_;
  last_.reset();
  awaits_retry_ = !last;
  ended_ = last;
  final_error_ = last ? error : nullptr;
  const bool heard = !subscribers_.empty();
  for (const auto& subscriber : std::exchange(subscribers_, {})) {
    notices_.push_back({subscriber, std::nullopt, error});
  }
  tell(lock);
  return heard;
}

void StateStream::tell(std::unique_lock<std::mutex>& lock) {
  if (teller_ != std::thread::id()) {
    return;
  }
  teller_ = std::this_thread::get_id();
  while (!notices_.empty()) {
    const Notice notice = std::move(notices_.front());
    notices_.pop_front();
    ObserverPtr<ChannelState> observer =
        notice.state ? notice.subscriber->observer : std::exchange(notice.subscriber->observer, nullptr);
    if (!observer) {
      continue;
    }
    being_told_ = notice.subscriber.get();
    lock.unlock();
    try {
      if (notice.state) {
        observer->on_next(*notice.state);
      } else if (notice.error) {
        observer->on_error(notice.error);
      } else {
        observer->on_completed();
      }
    } catch (...) {
      log_line(LogLevel::kError, "an observer of a channel's state threw: " + describe(std::current_exception()));
    }
    observer.reset();
    lock.lock();
    being_told_ = nullptr;
    told_.notify_all();
  }
  teller_ = std::thread::id();
}

}  // namespace multiplexer::stream
