// Joins a session to the local stream that it sends or gives. See ends.h for the threads.
#include "client/libraries/stream/ends.h"

#include <fmt/format.h>

#include "client/libraries/flow/keys.h"

namespace multiplexer::stream {

void Exposer::expose(const Observable<std::string>& source) {
  start(false);
  const auto self = std::static_pointer_cast<Exposer>(shared_from_this());
  try {
    Subscription subscription = source.subscribe(
        [self](const std::string& value) { self->push(value); },
        [self](const std::exception_ptr& error) { self->end(describe(error)); }, [self] { self->end(std::nullopt); });
    const std::lock_guard lock(values_mutex);
    std::swap(source_, subscription);
    exposing_thread_ = {};
  } catch (...) {
    end(describe(std::current_exception()), true);
    stop();
    throw;
  }
}

void Exposer::push(const std::string& value) {
  if (value.size() > MAX_VALUE_SIZE) {
    throw std::length_error(fmt::format("a value has {} bytes at most, not {}", MAX_VALUE_SIZE, value.size()));
  }
  std::unique_lock lock(values_mutex);
  const auto stranded = [this] { return suspension_ && exposing_thread_ == std::this_thread::get_id(); };
  // The stream's own thread, in an observer of the state, would wait for itself.
  room.wait(lock, [&] { return !held().full() || stopping_ || on_own_thread() || stranded(); });
  if (held().full() && stranded()) {
    throw ChannelError(*suspension_);
  }
  if (!source_ended_) {
    take(value);
  }
}

void Exposer::end(std::optional<std::string> error, bool cut_short) {
  const std::lock_guard lock(values_mutex);
  if (!std::exchange(source_ended_, true)) {
    post([this, error = std::move(error), cut_short] { on_source_end(error, cut_short); });
  }
}

// A source may give its last values while it is being disposed. They are taken beyond the capacity, since waiting for
// room has no time limit and closing has one.
void Exposer::stop() {
  std::unique_lock lock(values_mutex);
  stopping_ = true;
  room.notify_all();
  Subscription source = std::move(source_);
  lock.unlock();
  source.dispose();
  end("the exposer was closed before its source ended", true);
  close();
}

std::size_t Exposer::pending() {
  const std::lock_guard lock(values_mutex);
  return held().messages();
}

void Exposer::on_close() {
  const std::lock_guard lock(values_mutex);
  progress_seen_ = progress;
}

void Exposer::on_timer(Timer timer) {
  if (timer != Timer::CLOSE) {
    Session::on_timer(timer);
    return;
  }
  const std::lock_guard lock(values_mutex);
  if (std::exchange(progress_seen_, progress) != progress) {
    arm(Timer::CLOSE, route().close_timeout);
  } else {
    finish(
        Reason::UNFINISHED,
        fmt::format(
            "closed after {} s without progress: {} values were pending, and the last ones sent may not have arrived",
            route().close_timeout, held().messages()));
  }
}

void Exposer::on_suspended(const ChannelError& error) {
  const std::lock_guard lock(values_mutex);
  suspension_.emplace(error);
  room.notify_all();
}

void Exposer::on_finished() {
  const std::lock_guard lock(values_mutex);
  stopping_ = true;
  source_ended_ = true;
  room.notify_all();
}

Subscription Consumer::subscribe(ObserverPtr<std::string> observer) {
  if (subscribed_.exchange(true)) {
    throw std::logic_error("a stream takes one subscription; call consume() again for another");
  }
  observer_ = std::move(observer);
  if (route().key) {
    client().set_key_filters({{route().type, {flow::literal_pattern(*route().key)}}});
  }
  start(true);
  return Subscription([self = shared_from_this()] { self->close(); });
}

}  // namespace multiplexer::stream
