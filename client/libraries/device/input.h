// All bind channels of a device, on one client: its io thread fills their queues and the device's threads empty them.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>

#include "client/libraries/device/link.h"
#include "client/libraries/flow/budget.h"
#include "multiplexer/device/device.h"

namespace multiplexer::device {

// While a queue is full the client reads nothing, which leaves the rest with the broker.
class Input {
 public:
  struct Received {
    std::size_t channel = 0;
    MessagePtr message;
  };

  Input(const LinkSettings& settings, const std::vector<ChannelConfig>& channels);
  ~Input();
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  Link& link() { return link_; }
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const;
  [[nodiscard]] const ChannelConfig& config(std::size_t channel) const { return queues_[channel].config; }
  [[nodiscard]] ChannelCounters counters(std::size_t channel);
  [[nodiscard]] std::uint64_t taken();

  // Sets the key filters.
  void bind();
  // Turns rule routing on and waits for the brokers to have done so.
  void open();
  // Any thread, and never blocks: wakes the waits, and on STOP turns rule routing off.
  void interrupt(Transition transition);
  // The oldest message of any of `channels`. Also confirms the one that was taken from them before.
  Transfer receive(std::span<const std::size_t> channels, double timeout, Received& received);
  // After STOP: waits until there is a message, or all that was routed here has been taken.
  bool has_more();
  // The end of RUNNING: confirms what was taken last and waits until nothing more can come.
  void finish();
  // Closes the connections and reports what nobody took.
  void shut_down();

 private:
  enum class Gate { CLOSED, OPENING, OPEN, CLOSING };

  struct Entry {
    std::uint64_t arrival;
    MessagePtr message;
  };
  struct Queue {
    ChannelConfig config;
    flow::Budget budget;
    std::deque<Entry> entries;
    MessagePtr unconfirmed;
    ChannelCounters counters;
  };

  static std::vector<Queue> make_queues(const std::vector<ChannelConfig>& channels);
  void arrive(const IncomingMessage& incoming);
  Queue* queue_for(const MultiplexerMessage& message);
  void move_gate(Gate from_now, Gate once_acknowledged);
  void await_gate(std::unique_lock<std::mutex>& lock);
  void adjust_reading();
  void confirm_taken(Queue& queue);

  const LinkSettings settings_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Queue> queues_;
  Gate gate_ = Gate::CLOSED;
  std::uint64_t gate_moves_ = 0;
  flow::Clock::time_point gate_deadline_;
  std::uint64_t arrivals_ = 0;
  std::uint64_t strays_ = 0;
  bool paused_ = false;
  bool shut_down_ = false;
  std::uint64_t dropped_by_broker_ = 0;  // the io thread, until it has ended
  std::uint64_t overtaken_ = 0;          // the same
  Link link_;
};

}  // namespace multiplexer::device
