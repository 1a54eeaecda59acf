// Bounds what a connect channel holds, and counts what became of it. See output.h for the threads.
#include "client/libraries/device/output.h"

#include <fmt/format.h>

#include "client/libraries/flow/routing.h"
#include "proto/reserved.h"

namespace multiplexer::device {

Output::Output(const LinkSettings& settings, const ChannelConfig& config)
    : settings_(settings),
      config_(config),
      // A lane keeps the order across keys when there are several brokers, but would cut a batch at each change of key.
      lane_(config.batch || config.confirm ? nullptr : std::make_shared<Lane>()),
      budget_(config.capacity, config.capacity_bytes),
      link_(settings, [this](const IncomingMessage& incoming) { arrive(incoming); }) {
  link_.client().set_connection_observer([this](const ConnectionWrapper&, bool up) {
    const std::lock_guard lock(mutex_);
    if (!up && !shut_down_ && !config_.confirm && counters_.messages != known_routed_) {
      log(Severity::WARNING,
          fmt::format("{}: a broker is gone; what it still held is lost, which confirm=1 prevents", config_.name));
    }
  });
  if (!lane_) {
    ThreadedClient::Delivery delivery;
    delivery.batch = config.batch;
    delivery.confirm = config.confirm;
    delivery.timeout = -1;
    link_.client().set_delivery(config.type, delivery);
  }
}

Output::~Output() { shut_down(); }

ChannelCounters Output::counters() {
  const std::lock_guard lock(mutex_);
  return counters_;
}

void Output::arrive(const IncomingMessage& incoming) {
  if (incoming.third->type() != mx::proto::message_type::kDeliveryError) {
    return;  // no rule routes here, and a device waits for no replies
  }
  const std::lock_guard lock(mutex_);
  if (counters_.lost++ == 0) {
    log(Severity::WARNING, fmt::format("{}: a message of type {} reached nobody: no receiver is RUNNING, or it is full",
                                       config_.name, config_.type));
  }
}

void Output::sent(std::size_t bytes, bool written) {
  const std::lock_guard lock(mutex_);
  ++progress_;
  counters_.lost += written ? 0 : 1;
  if (budget_.remove(bytes) || budget_.messages() == 0) {
    changed_.notify_all();
  }
}

void Output::interrupt() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

bool Output::finds_receiver() {
  constexpr float SEARCH_SECONDS = 1;
  BackendForPacketSearch search;
  search.set_packet_type(config_.type);
  MultiplexerMessage message = link_.client().new_message(mx::proto::message_type::kSearch, search.SerializeAsString());
  if (!config_.keys.empty()) {
    message.set_key(config_.keys.front());
  }
  const Interruption interruption(settings_.machine);
  const auto found = std::make_shared<std::optional<bool>>();
  link_.client().query(
      message,
      [this, found](const ThreadedClient::Result& result) {
        const std::lock_guard lock(mutex_);
        *found = result.outcome == ThreadedClient::REPLIED;
        changed_.notify_all();
      },
      SEARCH_SECONDS);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return found->has_value() || interruption.happened(); });
  return found->value_or(false);
}

// Waits for `done` for as long as each stop-timeout sees some message leave.
template <typename Done>
bool Output::wait_patiently(std::unique_lock<std::mutex>& lock, Done done) {
  const Interruption interruption(settings_.machine);
  while (!done() && !out_of_patience_ && !interruption.by_error()) {
    const std::uint64_t before = progress_;
    const bool woken = changed_.wait_until(lock, flow::deadline_after(settings_.stop_timeout_seconds),
                                           [&] { return done() || interruption.by_error(); });
    out_of_patience_ = !woken && progress_ == before;
  }
  return done();
}

Transfer Output::send(std::optional<std::string_view> key, std::string_view payload, double timeout, bool patient) {
  const Interruption interruption(settings_.machine);
  MultiplexerMessage message = link_.client().new_message(config_.type, std::string(payload));
  if (key || !config_.keys.empty()) {
    message.set_key(key ? std::string(*key) : config_.keys.front());
  }
  const std::size_t bytes = payload.size();
  const auto has_room = [this] { return !budget_.full(); };
  std::unique_lock lock(mutex_);
  if (!has_room() && !changed_.wait_until(lock, flow::deadline_after(timeout),
                                          [&] { return has_room() || interruption.happened(); })) {
    return Transfer::TIMED_OUT;
  }
  if ((!has_room() && !(patient && wait_patiently(lock, has_room))) || shut_down_) {
    return Transfer::INTERRUPTED;
  }
  // Under the lock, so that sent() comes after the counting, and a message that the SDK refuses is not counted.
  link_.client().send_serialized(message.SerializeAsString(), message.id(), config_.type, lane_, -1,
                                 [this, bytes](unsigned int written) { sent(bytes, written != 0); });
  budget_.add(bytes);
  ++counters_.messages;
  counters_.bytes += bytes;
  return Transfer::OK;
}

void Output::finish() {
  std::unique_lock lock(mutex_);
  const auto empty = [this] { return budget_.messages() == 0; };
  if (!empty() && link_.client().connections_count() == 0) {
    log(Severity::WARNING, fmt::format("{}: {} messages wait for a broker, for {} s at most (--stop-timeout)",
                                       config_.name, budget_.messages(), settings_.stop_timeout_seconds));
  }
  bool routed = wait_patiently(lock, empty);
  if (routed) {
    // Written is not yet routed. A broker answers a control request only after all that came before it.
    const auto answered = std::make_shared<bool>(false);
    link_.client().set_routing(flow::rule_routing(false), [this, answered] {
      const std::lock_guard answer_lock(mutex_);
      *answered = true;
      changed_.notify_all();
    });
    routed = wait_patiently(lock, [&] { return *answered; });
  }
  if (routed) {
    known_routed_ = counters_.messages;
  } else {
    log(Severity::WARNING, fmt::format("{}: stopped before a broker had routed everything; {} messages are still here",
                                       config_.name, budget_.messages()));
  }
  out_of_patience_ = false;
}

void Output::shut_down() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(shut_down_, true)) {
      return;
    }
  }
  link_.client().shutdown();
  if (const ChannelCounters total = counters(); total.lost > 0) {
    log(Severity::ERROR, fmt::format("{}: {} of {} messages were lost", config_.name, total.lost, total.messages));
  }
}

}  // namespace multiplexer::device
