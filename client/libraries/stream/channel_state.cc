// Retrying a channel-state stream. Runs on whichever thread tells the state.
#include "multiplexer/stream/channel_state.h"

#include <mutex>

namespace multiplexer::stream {
namespace {

class Retrier final : public Observer<ChannelState>, public std::enable_shared_from_this<Retrier> {
 public:
  Retrier(Observable<ChannelState> state, ObserverPtr<ChannelState> observer,
          std::function<void(const ChannelError&)> on_retry)
      : state_(std::move(state)), observer_(std::move(observer)), on_retry_(std::move(on_retry)) {}

  void subscribe() {
    std::unique_lock lock(mutex_);
    if (disposed_) {
      return;
    }
    const std::uint64_t attempt = ++attempts_;
    lock.unlock();
    Subscription subscription = state_.subscribe(shared_from_this());
    lock.lock();
    // An error may have come, and a later attempt been made, before subscribe() returned.
    if (!disposed_ && attempt == attempts_) {
      std::swap(subscription, subscription_);
    }
    lock.unlock();
  }

  void dispose() {
    std::unique_lock lock(mutex_);
    disposed_ = true;
    const Subscription subscription = std::move(subscription_);
    lock.unlock();
  }

  void on_next(const ChannelState& state) override { observer_->on_next(state); }
  void on_completed() override { observer_->on_completed(); }

  void on_error(std::exception_ptr error) override {
    try {
      std::rethrow_exception(error);
    } catch (const ChannelError& trouble) {
      if (trouble.can_retry()) {
        if (on_retry_) {
          on_retry_(trouble);
        }
        subscribe();
        return;
      }
    } catch (...) {
      // Passed on below, like a ChannelError that cannot be retried.
    }
    observer_->on_error(error);
  }

 private:
  const Observable<ChannelState> state_;
  const ObserverPtr<ChannelState> observer_;
  const std::function<void(const ChannelError&)> on_retry_;
  std::mutex mutex_;
  Subscription subscription_;
  std::uint64_t attempts_ = 0;
  bool disposed_ = false;
};

}  // namespace

Observable<ChannelState> retry(Observable<ChannelState> state, std::function<void(const ChannelError&)> on_retry) {
  return Observable<ChannelState>(
      [state = std::move(state), on_retry = std::move(on_retry)](ObserverPtr<ChannelState> observer) {
        const auto retrier = std::make_shared<Retrier>(state, std::move(observer), on_retry);
        retrier->subscribe();
        return Subscription([retrier] { retrier->dispose(); });
      });
}

std::string describe(const std::exception_ptr& error) {
  try {
    if (error) {
      std::rethrow_exception(error);
    }
  } catch (const std::exception& exception) {
    return exception.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
  return "no error";
}

}  // namespace multiplexer::stream
