// The broker's DPDK transport as a maker of the core's links. One thread.
#pragma once

#include <vector>

#include "client/core/link.h"
#include "client/core/time.h"
#include "dataplane/transport/dpdk/dpdk_transport.h"
#include "dataplane/transport/dpdk/eal.h"
#include "multiplexer/dpdk/port.h"

namespace multiplexer::detail {

class DpdkStack final : mx::dataplane::StreamEvents {
 public:
  using Ready = std::vector<core::Readiness>;

  explicit DpdkStack(const dpdk::PortOptions& options);

  std::string description() const { return port_.describe(); }
  // Each poll adds the link's Readiness to `ready`, which outlives it. Throws std::system_error.
  std::unique_ptr<core::Link> connect(const core::SocketAddress& address, core::LinkId id, Ready& ready);
  // Returns whether there was anything to do.
  bool poll(core::Time now) { return source_->poll(now); }
  // After a poll that found nothing. It may end early.
  void sleep(core::Duration most) { source_->wait(most); }

 private:
  class StreamLink;
  using StreamId = mx::dataplane::StreamId;

  void on_open(StreamId stream, const mx::proto::SocketAddress& remote, mx::dataplane::Listener listener) override;
  std::span<char> input_space(StreamId /*stream*/) override { return space_; }
  void on_data(StreamId stream, std::string_view bytes) override;
  void on_end(StreamId stream, bool failed) override;
  void on_writable(StreamId stream) override;

  const mx::tcp::Config config_;
  mx::dataplane::dpdk::Eal eal_;
  const std::uint16_t port_id_;
  mx::dataplane::dpdk::Port port_;
  mx::dataplane::dpdk::Steering steering_{port_, {}};
  mx::dataplane::BlockPool pool_;
  mx::dataplane::Budget memory_{INT64_MAX};
  mx::dataplane::dpdk::ShardCounters counters_;
  std::vector<StreamLink*> links_;  // by stream
  std::vector<char> space_ = std::vector<char>(mx::dataplane::kReadBudgetBytes);
  const std::unique_ptr<mx::dataplane::Source> source_;
};

}  // namespace multiplexer::detail
