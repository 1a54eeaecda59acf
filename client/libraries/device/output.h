// One connect channel of a device, on a client of its own, so that a full channel holds up neither the others nor the
// device's input. The device's threads send; the client's io thread makes room.
#pragma once

#include <condition_variable>
#include <mutex>

#include "client/libraries/device/link.h"
#include "client/libraries/flow/budget.h"
#include "multiplexer/device/device.h"

namespace multiplexer::device {

class Output {
 public:
  Output(const LinkSettings& settings, const ChannelConfig& config);
  ~Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  Link& link() { return link_; }
  [[nodiscard]] const ChannelConfig& config() const { return config_; }
  [[nodiscard]] ChannelCounters counters();

  // One search for a running receiver of this channel's messages. False also if a transition came first.
  bool finds_receiver();
  // `patient`: a transition other than ERROR_FOUND does not end the wait for room while the channel makes progress.
  Transfer send(std::optional<std::string_view> key, std::string_view payload, double timeout, bool patient);
  // Any thread, and never blocks: wakes the waits.
  void interrupt();
  // The end of RUNNING: waits until the brokers have routed all that was sent.
  void finish();
  // Closes the connections and reports what was lost.
  void shut_down();

 private:
  template <typename Done>
  bool wait_patiently(std::unique_lock<std::mutex>& lock, Done done);
  void arrive(const IncomingMessage& incoming);
  void sent(std::size_t bytes, bool written);

  const LinkSettings settings_;
  const ChannelConfig config_;
  const LanePtr lane_;
  std::mutex mutex_;
  std::condition_variable changed_;
  flow::Budget budget_;
  ChannelCounters counters_;
  std::uint64_t progress_ = 0;
  std::uint64_t known_routed_ = 0;  // counters_.messages at the last finish() that a broker answered
  bool out_of_patience_ = false;
  bool shut_down_ = false;
  Link link_;
};

}  // namespace multiplexer::device
