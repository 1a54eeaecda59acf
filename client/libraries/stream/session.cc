// The loop of a stream's thread, and the life of its connections. See session.h for the threads.
#include "client/libraries/stream/session.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/libraries/flow/routing.h"
#include "lib/thread.h"
#include "multiplexer/endpoint.h"

namespace multiplexer::stream {
namespace {

// Credit keeps a point-to-point stream within its capacity, so there the inbox only guards against a faulty peer.
flow::Budget inbox_budget(const Route& route) {
  constexpr std::size_t SLACK = 4096;
  return route.semantics == Semantics::BROKER ? flow::Budget(route.capacity, route.capacity_bytes)
                                              : flow::Budget(route.capacity + SLACK, route.capacity_bytes + SLACK * 64);
}

// The route's capacity is the bound.
ClientOptions unbounded(ClientOptions options) {
  options.max_held_bytes = 0;
  return options;
}

}  // namespace

Session::Session(Route route)
    : route_(std::move(route)),
      inbox_(inbox_budget(route_)),
      client_(
          route_.peer_type, [this](const IncomingMessage& incoming) { arrive(incoming); }, unbounded(route_.client)) {
  timers_.fill(flow::Clock::time_point::max());
  client_.set_connection_observer(
      [this](const ConnectionWrapper& connection, bool up) { observe_connection(connection, up); });
}

Session::~Session() {
  if (thread_.joinable()) {
    if (on_own_thread()) {
      thread_.detach();
    } else {
      thread_.join();
    }
  }
}

void Session::start(bool routed) {
  routed_ = routed;
  states_->on_resubscribe([weak = weak_from_this()] {
    if (const std::shared_ptr<Session> self = weak.lock()) {
      self->post([session = self.get()] { session->connect(); });
    }
  });
  const std::lock_guard lock(join_mutex_);
  thread_ = mx::start_thread("mx-stream", [self = shared_from_this()] { self->run(); });
}

void Session::close() {
  post([this] {
    if (!std::exchange(closing_, true)) {
      arm(Timer::CLOSE, route_.close_timeout);
      on_close();
    }
  });
  if (!on_own_thread()) {
    const std::lock_guard lock(join_mutex_);
    if (thread_.joinable()) {
      thread_.join();
    }
  }
}

bool Session::wait(double timeout) {
  if (on_own_thread()) {
    throw std::logic_error("a stream's own observer cannot wait for it to close");
  }
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, flow::deadline_after(timeout), [this] { return ended_; });
}

void Session::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  if (!winding_up_) {
    events_.emplace_back(std::move(task));
    changed_.notify_all();
  }
}

void Session::arrive(const IncomingMessage& incoming) {
  const std::lock_guard lock(mutex_);
  events_.emplace_back(incoming);
  const bool was_full = inbox_.full();
  inbox_.add(incoming.third->message().size());
  if (inbox_.full() && !was_full && !winding_up_) {
    client_.pause_receiving();
  }
  changed_.notify_all();
}

void Session::observe_connection(const ConnectionWrapper& connection, bool up) {
  // The client reconnects by itself before a busy stream's thread gets to close it. Nothing must be routed meanwhile.
  live_connections_ += up ? 1 : -1;
  if (live_connections_ == 0 && route_.reconnect == Reconnect::ON_SUBSCRIBE) {
    client_.set_routing(flow::rule_routing(false));
  }
  post([this, connection, up, epoch = epoch_.load()] {
    if (epoch != epoch_) {
      return;
    }
    if (up) {
      brokers_.push_back(connection);
    } else {
      std::erase(brokers_, connection);
    }
    on_connection(connection, up);
  });
}

void Session::connect() {
  if (!std::exchange(connecting_, true)) {
    arm(Timer::CONNECT, route_.connect_timeout);
    client_.set_routing(flow::rule_routing(routed_));
    client_.connect_all(route_.brokers, 0);
  }
}

void Session::stop_routing(std::function<void()> acknowledged) {
  routed_ = false;
  client_.set_routing(flow::rule_routing(false), [this, acknowledged = std::move(acknowledged)] {
    if (acknowledged) {
      post(acknowledged);
    }
  });
}

void Session::on_connection(const ConnectionWrapper& connection, bool /*up*/) {
  if (brokers_.empty()) {
    trouble(Reason::CONNECTION_LOST,
            fmt::format("the connection to {} ended",
                        format_endpoint(connection.target().first, connection.target().second)),
            route_.reconnect);
  } else {
    disarm(Timer::CONNECT);
    publish();
  }
}

void Session::on_timer(Timer timer) {
  if (timer == Timer::CONNECT) {
    trouble(Reason::UNREACHABLE, unreachable_text(), route_.reconnect);
  }
}

std::string Session::unreachable_text() const {
  std::string text =
      fmt::format("no broker welcomed peer type {} within {} s", route_.peer_type, route_.connect_timeout);
  for (const auto& [host, port] : route_.brokers) {
    text += fmt::format("; {}: {}", format_endpoint(host, port), client_.connection_error(host, port));
  }
  return text;
}

void Session::arm(Timer timer, double seconds) {
  timers_.at(static_cast<std::size_t>(timer)) = flow::deadline_after(seconds);
}

void Session::disarm(Timer timer) { timers_.at(static_cast<std::size_t>(timer)) = flow::Clock::time_point::max(); }

void Session::publish() {
  status_.brokers = brokers_.size();
  states_->publish(status_);
}

void Session::warn(const std::string& text) const {
  log_line(LogLevel::kWarning, fmt::format("stream of type {}: {}", route_.type, text));
}

void Session::trouble(Reason reason, const std::string& text, Reconnect reconnect) {
  if (reconnect == Reconnect::AUTOMATIC) {
    arm(Timer::CONNECT, route_.connect_timeout);
  } else {
    for (const auto& [host, port] : route_.brokers) {
      client_.disconnect(host, port);
    }
    ++epoch_;
    brokers_.clear();
    connecting_ = false;
    disarm(Timer::CONNECT);
    on_suspended({reason, text, false});
  }
  if (!states_->fail({reason, text, true})) {
    warn(text + (connecting_ ? "" : "; subscribing to the channel's state reconnects"));
  }
}

void Session::finish(Reason reason, const std::string& text) {
  final_error_.emplace(reason, text, false);
  finish();
}

void Session::run() {
  thread_id_ = std::this_thread::get_id();
  try {
    connect();
    while (!finished_) {
      turn();
    }
  } catch (...) {
    finish(Reason::UNFINISHED, describe(std::current_exception()));
  }
  wind_up();
}

void Session::turn() {
  std::unique_lock lock(mutex_);
  if (events_.empty()) {
    lock.unlock();
    on_idle();
    lock.lock();
    const auto due = std::min_element(timers_.begin(), timers_.end());
    if (!changed_.wait_until(lock, std::min(*due, flow::deadline_after(-1)), [this] { return !events_.empty(); })) {
      lock.unlock();
      *due = flow::Clock::time_point::max();
      on_timer(static_cast<Timer>(due - timers_.begin()));
      return;
    }
  }
  const Event event = std::move(events_.front());
  events_.pop_front();
  const auto* const incoming = std::get_if<IncomingMessage>(&event);
  if (incoming != nullptr && inbox_.remove(incoming->third->message().size())) {
    client_.resume_receiving();
  }
  lock.unlock();
  if (incoming != nullptr) {
    on_message(*incoming);
  } else {
    std::get<std::function<void()>>(event)();
  }
}

void Session::wind_up() {
  std::unique_lock lock(mutex_);
  winding_up_ = true;
  lock.unlock();
  client_.resume_receiving();
  client_.shutdown();
  lock.lock();
  const auto unhandled = std::count_if(events_.begin(), events_.end(), [this](const Event& event) {
    const auto* const incoming = std::get_if<IncomingMessage>(&event);
    return incoming != nullptr && incoming->third->type() == route_.type;
  });
  events_.clear();
  lock.unlock();
  if (unhandled > 0 && route_.semantics == Semantics::BROKER && !final_error_) {
    finish(Reason::UNFINISHED, fmt::format("{} values came while the channel closed, and are dropped", unhandled));
  }
  on_finished();
  if (!final_error_) {
    states_->complete();
  } else if (!states_->fail(*final_error_)) {
    warn(final_error_->what());
  }
  lock.lock();
  ended_ = true;
  changed_.notify_all();
}

}  // namespace multiplexer::stream
