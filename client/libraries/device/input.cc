// Queues a device's incoming messages, and opens and closes the rule routing to it. See input.h for the threads.
#include "client/libraries/device/input.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/libraries/flow/keys.h"
#include "client/libraries/flow/routing.h"

namespace multiplexer::device {
namespace {

// A broker that is frozen must not keep the device from serving the others.
constexpr double OPEN_TIMEOUT_SECONDS = 5;

}  // namespace

std::vector<Input::Queue> Input::make_queues(const std::vector<ChannelConfig>& channels) {
  std::vector<Queue> queues;
  queues.reserve(channels.size());
  for (const ChannelConfig& channel : channels) {
    queues.push_back({channel, flow::Budget(channel.capacity, channel.capacity_bytes), {}, {}, {}});
  }
  return queues;
}

Input::Input(const LinkSettings& settings, const std::vector<ChannelConfig>& channels)
    : settings_(settings),
      queues_(make_queues(channels)),
      link_(settings, [this](const IncomingMessage& incoming) { arrive(incoming); }) {
  link_.client().confirm_after_on_message(false);
  link_.client().set_loss_observer([this](const LossNotice& notice) {
    if (notice.cause() == LossNotice::OVERTAKEN) {
      overtaken_ += notice.dropped();
    } else if (notice.dropped() != 0 && std::exchange(dropped_by_broker_, dropped_by_broker_ + notice.dropped()) == 0) {
      log(Severity::WARNING, "a broker drops messages because its queue for this device is full: see when_full: WAIT");
    }
  });
  link_.client().set_search_policy([this] { return settings_.machine.state() == State::RUNNING; });
}

Input::~Input() { shut_down(); }

std::optional<std::size_t> Input::find(std::string_view name) const {
  for (std::size_t channel = 0; channel < queues_.size(); ++channel) {
    if (queues_[channel].config.name == name) {
      return channel;
    }
  }
  return std::nullopt;
}

ChannelCounters Input::counters(std::size_t channel) {
  const std::lock_guard lock(mutex_);
  return queues_[channel].counters;
}

std::uint64_t Input::taken() {
  const std::lock_guard lock(mutex_);
  std::uint64_t messages = 0;
  for (const Queue& queue : queues_) {
    messages += queue.counters.messages;
  }
  return messages;
}

// The channel that lists the key, else the one of that type that lists none. A message without a key passes every
// filter of the broker, so the first channel of its type takes it if need be.
Input::Queue* Input::queue_for(const MultiplexerMessage& message) {
  Queue* fallback = nullptr;
  for (Queue& queue : queues_) {
    const std::vector<std::string>& keys = queue.config.keys;
    if (queue.config.type != message.type()) {
      continue;
    }
    if (std::find(keys.begin(), keys.end(), message.key()) != keys.end()) {
      return &queue;
    }
    if (keys.empty() || (fallback == nullptr && !message.has_key())) {
      fallback = &queue;
    }
  }
  return fallback;
}

void Input::arrive(const IncomingMessage& incoming) {
  const MultiplexerMessage& message = *incoming.third;
  const std::lock_guard lock(mutex_);
  Queue* const queue = queue_for(message);
  if (queue == nullptr) {
    if (strays_++ == 0) {
      log(Severity::WARNING, fmt::format("no bind channel takes type {} with key {:?}: such messages are dropped",
                                         message.type(), message.key()));
    }
    return;
  }
  queue->entries.push_back({arrivals_++, incoming.third});
  const bool was_full = queue->budget.full();
  queue->budget.add(message.message().size());
  if (queue->budget.full() && !was_full && queue->counters.messages == 0) {
    log(Severity::INFO, fmt::format("{}: full, and nothing taken from it yet; all input waits", queue->config.name));
  }
  if (gate_ == Gate::CLOSING) {
    gate_deadline_ = flow::deadline_after(settings_.stop_timeout_seconds);
  }
  adjust_reading();
  changed_.notify_all();
}

// The acknowledgement of a routing change comes behind all that was routed before it, so reading goes on until then
// whatever the budgets say. The broker's queue for this peer bounds that excess.
void Input::adjust_reading() {
  const bool pause =
      !shut_down_ && (gate_ == Gate::OPEN || gate_ == Gate::CLOSED) &&
      std::any_of(queues_.begin(), queues_.end(), [](const Queue& queue) { return queue.budget.full(); });
  if (std::exchange(paused_, pause) == pause) {
    return;
  }
  if (pause) {
    link_.client().pause_receiving();
  } else {
    link_.client().resume_receiving();
  }
}

void Input::move_gate(Gate from_now, Gate once_acknowledged) {
  gate_ = from_now;
  gate_deadline_ = flow::deadline_after(gate_ == Gate::OPENING ? OPEN_TIMEOUT_SECONDS : settings_.stop_timeout_seconds);
  adjust_reading();
  link_.client().set_routing(flow::rule_routing(once_acknowledged == Gate::OPEN),
                             [this, once_acknowledged, move = ++gate_moves_] {
                               const std::lock_guard lock(mutex_);
                               if (move == gate_moves_) {
                                 gate_ = once_acknowledged;
                                 adjust_reading();
                                 changed_.notify_all();
                               }
                             });
}

// One wait for a gate that is moving. At the deadline the move counts as made.
void Input::await_gate(std::unique_lock<std::mutex>& lock) {
  if (flow::Clock::now() < gate_deadline_) {
    changed_.wait_until(lock, flow::Clock::time_point(gate_deadline_));
    return;
  }
  log(Severity::WARNING, "a broker has not acknowledged the change of routing in time; going on without that");
  gate_ = gate_ == Gate::OPENING ? Gate::OPEN : Gate::CLOSED;
  adjust_reading();
}

void Input::bind() {
  BasicClient::KeyFilters filters;
  for (const Queue& queue : queues_) {
    for (const std::string& key : queue.config.keys) {
      filters[queue.config.type].push_back(flow::literal_pattern(key));
    }
  }
  for (const Queue& queue : queues_) {
    if (queue.config.keys.empty()) {
      filters.erase(queue.config.type);
    }
  }
  link_.client().set_key_filters(filters);
}

void Input::open() {
  const Interruption interruption(settings_.machine);
  std::unique_lock lock(mutex_);
  move_gate(Gate::OPENING, Gate::OPEN);
  while (gate_ == Gate::OPENING && !interruption.by_error()) {
    await_gate(lock);
  }
}

void Input::interrupt(Transition transition) {
  const std::lock_guard lock(mutex_);
  if (transition == Transition::STOP) {
    move_gate(Gate::CLOSING, Gate::CLOSED);
  }
  changed_.notify_all();
}

void Input::confirm_taken(Queue& queue) {
  if (const MessagePtr message = std::exchange(queue.unconfirmed, nullptr)) {
    link_.client().processed(*message);
  }
}

Transfer Input::receive(std::span<const std::size_t> channels, double timeout, Received& received) {
  const Interruption interruption(settings_.machine);
  std::optional<flow::Clock::time_point> deadline;
  std::unique_lock lock(mutex_);
  while (!interruption.by_error()) {
    Queue* oldest = nullptr;
    for (const std::size_t channel : channels) {
      Queue& queue = queues_[channel];
      confirm_taken(queue);
      if (!queue.entries.empty() &&
          (oldest == nullptr || queue.entries.front().arrival < oldest->entries.front().arrival)) {
        oldest = &queue;
        received.channel = channel;
      }
    }
    if (oldest != nullptr) {
      received.message = std::move(oldest->entries.front().message);
      oldest->entries.pop_front();
      oldest->unconfirmed = received.message->has_confirmation() ? received.message : nullptr;
      ++oldest->counters.messages;
      oldest->counters.bytes += received.message->message().size();
      if (oldest->budget.remove(received.message->message().size())) {
        adjust_reading();
      }
      return Transfer::OK;
    }
    if (gate_ == Gate::CLOSING) {
      await_gate(lock);
      continue;
    }
    // With the gate still open, STOP is on its way to interrupt().
    if (interruption.happened() && gate_ != Gate::OPEN) {
      break;
    }
    deadline = deadline ? deadline : flow::deadline_after(timeout);
    if (flow::Clock::now() >= *deadline) {
      return Transfer::TIMED_OUT;
    }
    changed_.wait_until(lock, *deadline);
  }
  return Transfer::INTERRUPTED;
}

bool Input::has_more() {
  const Interruption interruption(settings_.machine);
  std::unique_lock lock(mutex_);
  while (!interruption.by_error()) {
    if (std::any_of(queues_.begin(), queues_.end(), [](const Queue& queue) { return !queue.entries.empty(); })) {
      return true;
    }
    if (gate_ == Gate::CLOSED) {
      break;
    }
    if (gate_ == Gate::OPEN) {
      changed_.wait(lock);  // STOP is on its way to interrupt()
    } else {
      await_gate(lock);
    }
  }
  return false;
}

void Input::finish() {
  const Interruption interruption(settings_.machine);
  std::unique_lock lock(mutex_);
  for (Queue& queue : queues_) {
    confirm_taken(queue);
  }
  while (gate_ == Gate::CLOSING && !interruption.by_error()) {
    await_gate(lock);
  }
  for (const Queue& queue : queues_) {
    if (!queue.entries.empty()) {
      log(Severity::WARNING, fmt::format("{}: {} messages were not taken; they wait for the next RUNNING",
                                         queue.config.name, queue.entries.size()));
    }
  }
}

void Input::shut_down() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(shut_down_, true)) {
      return;
    }
    adjust_reading();
  }
  // Confirmed messages that were not processed stay unconfirmed, so their senders give them to another device.
  link_.client().shutdown();
  const std::lock_guard lock(mutex_);
  for (const Queue& queue : queues_) {
    if (!queue.entries.empty()) {
      log(Severity::ERROR,
          fmt::format("{}: {} messages were never taken and are dropped", queue.config.name, queue.entries.size()));
    }
  }
  if (dropped_by_broker_ > 0) {
    log(Severity::ERROR, fmt::format("the brokers dropped {} messages for this device", dropped_by_broker_));
  }
  if (overtaken_ > 0) {
    log(Severity::ERROR,
        fmt::format("{} messages came too late from a broker that had failed, and were discarded", overtaken_));
  }
  if (strays_ > 0) {
    log(Severity::ERROR, fmt::format("{} messages that no bind channel takes were dropped", strays_));
  }
}

}  // namespace multiplexer::device
