// An observer that keeps what it hears, for the tests of streams.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "multiplexer/stream/channel_state.h"
#include "multiplexer/testing/wait.h"

namespace multiplexer::stream {

using testing::eventually;

template <typename T>
class Recorder {
 public:
  explicit Recorder(const Observable<T>& observable, std::function<void(const T&)> also = {})
      : subscription_(observable.subscribe(
            [this, also = std::move(also)](const T& value) {
              if (also) {
                also(value);
              }
              const std::lock_guard lock(mutex_);
              values_.push_back(value);
            },
            [this](const std::exception_ptr& error) { record(error); },
            [this] {
              const std::lock_guard lock(mutex_);
              completed_ = true;
            })) {}

  void dispose() { subscription_.dispose(); }

  std::vector<T> values() { return locked(values_); }
  std::size_t count() {
    const std::lock_guard lock(mutex_);
    return values_.size();
  }
  bool completed() { return locked(completed_); }
  std::optional<std::string> error_text() { return locked(error_text_); }
  std::optional<ChannelError::Reason> reason() { return locked(reason_); }
  bool can_retry() { return locked(can_retry_); }
  bool remote_error() { return locked(remote_error_); }
  bool ended() { return completed() || error_text(); }

  // Each of these waits for the event.
  bool gets(std::size_t values) {
    return eventually([&] { return count() >= values; });
  }
  bool ends() {
    return eventually([&] { return ended(); });
  }
  bool completes() { return ends() && completed(); }
  bool fails_with(ChannelError::Reason expected) { return ends() && reason() == expected; }

 private:
  template <typename Field>
  Field locked(const Field& field) {
    const std::lock_guard lock(mutex_);
    return field;
  }

  void record(const std::exception_ptr& error) {
    const std::lock_guard lock(mutex_);
    error_text_ = describe(error);
    try {
      std::rethrow_exception(error);
    } catch (const ChannelError& trouble) {
      reason_ = trouble.reason();
      can_retry_ = trouble.can_retry();
    } catch (const std::exception& other) {
      remote_error_ = dynamic_cast<const RemoteError*>(&other) != nullptr;
    }
  }

  std::mutex mutex_;
  std::vector<T> values_;
  bool completed_ = false;
  std::optional<std::string> error_text_;
  std::optional<ChannelError::Reason> reason_;
  bool can_retry_ = false;
  bool remote_error_ = false;
  Subscription subscription_;
};

using States = Recorder<ChannelState>;
using Values = Recorder<std::string>;
using Reason = ChannelError::Reason;

}  // namespace multiplexer::stream
