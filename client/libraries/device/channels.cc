// Makes, connects and ends a device's channels. The device's thread.
#include "client/libraries/device/channels.h"

#include <fmt/format.h>

#include <algorithm>

namespace multiplexer::device {

Channels::Channels(StateMachine& machine, const Properties& properties, const ClientOptions& client_options)
    : machine_(machine),
      properties_(properties),
      configs_(read_channels(properties)),
      init_timeout_seconds_(properties.number("init-timeout")) {
  if (client_options.max_held_bytes != 0 && client_options.max_held_bytes != DEFAULT_MAX_HELD_BYTES) {
    throw std::invalid_argument("a channel's capacity bounds what a device holds, and not max_held_bytes");
  }
  if (configs_.empty()) {
    return;
  }
  ClientOptions unbounded = client_options;
  unbounded.max_held_bytes = 0;
  const LinkSettings settings{machine, read_peer_type(properties, "peer-type"), properties.number("stop-timeout"),
                              unbounded};
  std::vector<ChannelConfig> bound;
  for (const ChannelConfig& channel : configs_) {
    if (channel.bound) {
      bound.push_back(channel);
    } else {
      outputs_.push_back(std::make_unique<Output>(settings, channel));
    }
  }
  if (!bound.empty()) {
    input_ = std::make_unique<Input>(settings, bound);
  }
}

void Channels::bind() {
  if (input_) {
    input_->bind();
  }
}

Addresses Channels::addresses_of(const ChannelConfig& channel) const {
  Addresses own = read_addresses(properties_, fmt::format("chans.{}.address", channel.name));
  return own.empty() ? read_addresses(properties_, "multiplexer") : own;
}

// One attempt for every channel. Says what is still missing, or nothing.
std::string Channels::try_to_connect() {
  std::vector<std::string> missing;
  std::vector<std::string> bound_names;
  Addresses bound_addresses;
  for (const ChannelConfig& channel : configs_) {
    const Addresses addresses = addresses_of(channel);
    if (channel.bound && !addresses.empty()) {
      bound_names.push_back(channel.name);
      bound_addresses.insert(bound_addresses.end(), addresses.begin(), addresses.end());
    } else if (channel.bound) {
      missing.push_back(channel.name + " has no address");
    } else if (Link& link = output(channel.name).link(); !link.reach(addresses)) {
      missing.push_back(channel.name + " " + link.trouble());
    }
  }
  std::sort(bound_addresses.begin(), bound_addresses.end());
  bound_addresses.erase(std::unique(bound_addresses.begin(), bound_addresses.end()), bound_addresses.end());
  if (!bound_addresses.empty() && !input_->link().reach(bound_addresses)) {
    missing.push_back(fmt::format("{} {}", fmt::join(bound_names, "+"), input_->link().trouble()));
  }
  return fmt::format("{}", fmt::join(missing, "; "));
}

bool Channels::connect() {
  constexpr std::chrono::seconds LOG_INTERVAL(5);
  const flow::Clock::time_point deadline = flow::deadline_after(init_timeout_seconds_);
  auto next_log = flow::Clock::now();
  while (!machine_.shutting_down()) {
    const auto next_attempt = flow::Clock::now() + CONNECT_RETRY_INTERVAL;
    const std::string missing = try_to_connect();
    if (missing.empty()) {
      return true;
    }
    if (flow::Clock::now() >= deadline) {
      throw std::runtime_error(fmt::format("after {} s (--init-timeout), channel {}", init_timeout_seconds_, missing));
    }
    if (flow::Clock::now() >= next_log) {
      next_log = flow::Clock::now() + LOG_INTERVAL;
      log(Severity::INFO, fmt::format("waiting: channel {}", missing));
    }
    if (!machine_.wait_for(next_attempt - flow::Clock::now())) {
      break;
    }
  }
  return false;
}

void Channels::await_receivers() {
  constexpr std::chrono::milliseconds SEARCH_INTERVAL(100);
  for (const auto& output : outputs_) {
    for (bool first = true; output->config().wait_for_receiver && !output->finds_receiver(); first = false) {
      if (first) {
        log(Severity::INFO, fmt::format("{}: waiting for a receiver to be RUNNING", output->config().name));
      }
      if (!machine_.wait_for(SEARCH_INTERVAL)) {
        return;
      }
    }
  }
}

void Channels::interrupt(Transition transition) {
  if (input_) {
    input_->interrupt(transition);
  }
  for (const auto& output : outputs_) {
    output->interrupt();
  }
}

void Channels::finish() {
  for (const auto& output : outputs_) {
    output->finish();
  }
  if (input_) {
    input_->finish();
  }
}

void Channels::shut_down() {
  if (input_) {
    input_->shut_down();
  }
  for (const auto& output : outputs_) {
    output->shut_down();
  }
}

std::size_t Channels::bound_channel(std::string_view name) const {
  if (const std::optional<std::size_t> channel = input_ ? input_->find(name) : std::nullopt) {
    return *channel;
  }
  throw std::logic_error(fmt::format("no channel {:?} with method=bind is configured", name));
}

Output& Channels::output(std::string_view name) const {
  for (const auto& output : outputs_) {
    if (output->config().name == name) {
      return *output;
    }
  }
  throw std::logic_error(fmt::format("no channel {:?} with method=connect is configured", name));
}

ChannelCounters Channels::counters(std::string_view name) const {
  const std::optional<std::size_t> channel = input_ ? input_->find(name) : std::nullopt;
  return channel ? input_->counters(*channel) : output(name).counters();
}

}  // namespace multiplexer::device
