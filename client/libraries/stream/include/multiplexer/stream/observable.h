// The observer interface: the little that an Rx library needs to adapt to. Any thread.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace multiplexer::stream {

// Hears any number of values and then at most one of the two ends, one call at a time.
template <typename T>
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void on_next(const T& value) = 0;
  virtual void on_error(std::exception_ptr error) = 0;
  virtual void on_completed() = 0;
};

template <typename T>
using ObserverPtr = std::shared_ptr<Observer<T>>;

// An observer made of functions, any of which may be empty.
template <typename T>
class Callbacks final : public Observer<T> {
 public:
  Callbacks(std::function<void(const T&)> next, std::function<void(std::exception_ptr)> error,
            std::function<void()> completed)
      : next_(std::move(next)), error_(std::move(error)), completed_(std::move(completed)) {}

  void on_next(const T& value) override {
    if (next_) {
      next_(value);
    }
  }
  void on_error(std::exception_ptr error) override {
    if (error_) {
      error_(std::move(error));
    }
  }
  void on_completed() override {
    if (completed_) {
      completed_();
    }
  }

 private:
  std::function<void(const T&)> next_;
  std::function<void(std::exception_ptr)> error_;
  std::function<void()> completed_;
};

// Ends a subscription, at dispose() or at its own end, once.
class [[nodiscard]] Subscription {
 public:
  Subscription() = default;
  explicit Subscription(std::function<void()> dispose) : dispose_(std::move(dispose)) {}
  Subscription(Subscription&& other) noexcept : dispose_(std::exchange(other.dispose_, nullptr)) {}
  Subscription& operator=(Subscription&& other) noexcept {
    if (this != &other) {
      dispose();
      dispose_ = std::exchange(other.dispose_, nullptr);
    }
    return *this;
  }
  ~Subscription() { dispose(); }

  void dispose() {
    if (const std::function<void()> action = std::exchange(dispose_, nullptr)) {
      action();
    }
  }

 private:
  std::function<void()> dispose_;
};

// A stream, defined by what subscribing to it does.
template <typename T>
class Observable {
 public:
  explicit Observable(std::function<Subscription(ObserverPtr<T>)> subscribe) : subscribe_(std::move(subscribe)) {}

  Subscription subscribe(ObserverPtr<T> observer) const {
    if (!observer) {
      throw std::invalid_argument("subscribe() needs an observer");
    }
    return subscribe_(std::move(observer));
  }

  Subscription subscribe(std::function<void(const T&)> next, std::function<void(std::exception_ptr)> error = {},
                         std::function<void()> completed = {}) const {
    return subscribe_(std::make_shared<Callbacks<T>>(std::move(next), std::move(error), std::move(completed)));
  }

 private:
  std::function<Subscription(ObserverPtr<T>)> subscribe_;
};

// A stream that the program pushes values into, from one thread at a time. It takes one subscription; without
// one, values go nowhere. Its end is kept for a subscriber that comes late.
template <typename T>
class Subject final : public Observer<T> {
 public:
  [[nodiscard]] Observable<T> observable() const {
    return Observable<T>([shared = shared_](ObserverPtr<T> observer) {
      std::unique_lock lock(shared->mutex);
      if (std::exchange(shared->subscribed, true)) {
        throw std::logic_error("a stream takes one subscription");
      }
      if (shared->ended) {
        lock.unlock();
        tell_end(*observer, shared->error);
        return Subscription();
      }
      shared->observer = std::move(observer);
      return Subscription([shared] {
        ObserverPtr<T> released;
        const std::lock_guard guard(shared->mutex);
        released.swap(shared->observer);
      });
    });
  }

  void on_next(const T& value) override {
    std::unique_lock lock(shared_->mutex);
    const ObserverPtr<T> observer = shared_->observer;
    lock.unlock();
    if (observer) {
      observer->on_next(value);
    }
  }
  void on_error(std::exception_ptr error) override { end(error); }
  void on_completed() override { end(nullptr); }

 private:
  struct Shared {
    std::mutex mutex;
    ObserverPtr<T> observer;
    bool subscribed = false;
    bool ended = false;
    std::exception_ptr error;
  };

  static void tell_end(Observer<T>& observer, const std::exception_ptr& error) {
    if (error) {
      observer.on_error(error);
    } else {
      observer.on_completed();
    }
  }

  void end(const std::exception_ptr& error) {
    std::unique_lock lock(shared_->mutex);
    if (std::exchange(shared_->ended, true)) {
      return;
    }
    shared_->error = error;
    const ObserverPtr<T> observer = std::move(shared_->observer);
    lock.unlock();
    if (observer) {
      tell_end(*observer, error);
    }
  }

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace multiplexer::stream
