// Joins a queue, the exchange and a TCP stack into what a shard polls. The shard's thread.
#include "dataplane/transport/dpdk/dpdk_transport.h"

#include <endian.h>

#include <algorithm>
#include <vector>

namespace mx::dataplane::dpdk {
namespace {

// Without interrupts a shard naps, for a sixteenth of the time that it has been idle, within these bounds.
constexpr Duration kShortestNap = std::chrono::microseconds(20);
constexpr Duration kLongestNap = std::chrono::milliseconds(1);

class DpdkTransport final : public Transport, tcp::Application {
 public:
  DpdkTransport(const Port& port, Exchange& exchange, unsigned shard, const tcp::Config& config,
                const ListeningPorts& listening, ShardCounters& counters)
      : exchange_(exchange),
        shard_(shard),
        plain_port_(listening.plain),
        bursts_per_poll_(std::max<std::size_t>(kReadBudgetBytes / config.mtu / kBurstPackets, 1)),
        has_wakeup_(port.wakeup() != Wakeup::kNone),
        counters_(counters),
        queue_(port, shard, counters.refused_by_device),
        stack_(config, queue_, *this, counters.tcp) {
    stack_.listen(listening.plain);
    if (listening.tls) stack_.listen(*listening.tls);
  }

  // No kernel finishes our connections for us, so each peer is told now.
  ~DpdkTransport() override {
    say_goodbye();
    stack_.abort_all();
    say_goodbye();
  }

  void start(StreamEvents& events) override {
    events_ = &events;
    register_thread();
  }

  bool poll(Instant now) override {
    now_ = now.time_since_epoch();
    // What the last turn owes, if it had nothing to send that would have carried it.
    flush();
    bool any_packet = receive_from_device();
    any_packet = receive_from_shards() || any_packet;
    if (any_packet) active_at_ = now_;
    const bool any_timer = stack_.advance(now_);
    if (any_packet || any_timer) {
      counters_.connections.set(stack_.connections());
      counters_.buffered_bytes.set(stack_.buffered_bytes());
    }
    return any_packet || any_timer;
  }

  void wait(Duration timeout) override {
    flush();
    counters_.connections.set(stack_.connections());
    if (stack_.blocked_by_link() || queue_.has_unsent()) {
      timeout = std::min(timeout, kShortestNap);  // No device says when it has room again.
    } else {
      timeout = std::min(timeout, stack_.next_deadline() - now_);
    }
    if (!has_wakeup_) timeout = std::min(timeout, std::clamp((now_ - active_at_) / 16, kShortestNap, kLongestNap));
    if (timeout > Duration::zero()) exchange_.sleep(shard_, queue_, timeout);
  }

  void wake() override { exchange_.wake(shard_); }

  void send(std::span<Send> sends) override {
    for (Send& one : sends) {
      tcp::Connection& connection = at(one.stream);
      one.taken = 0;
      for (const iovec& part : one.parts) {
        const std::size_t taken = connection.send({static_cast<const char*>(part.iov_base), part.iov_len});
        one.taken += taken;
        if (taken < part.iov_len) break;
      }
      one.failed = !connection.can_send();
      active_at_ = now_;
    }
    flush();
  }

  void pause(StreamId stream) override { at(stream).pause(); }
  void resume(StreamId stream) override { at(stream).resume(); }
  void shutdown_output(StreamId stream) override { at(stream).shutdown(); }

  void close(StreamId stream) override {
    at(stream).close();
    streams_[stream] = {};
    free_streams_.push_back(stream);
  }

  std::size_t unacknowledged_bytes(StreamId stream) override { return at(stream).unacknowledged_bytes(); }
  bool is_dead(StreamId stream) override { return at(stream).remote_is_done(); }
  void stop_accepting() override { stack_.stop_listening(); }
  std::uint64_t accept_failures() const override { return counters_.tcp[tcp::Counter::kConnectionsRefused]; }

 private:
  struct Stream {
    tcp::Connection* connection = nullptr;
    bool ended = false;
  };

  tcp::Connection& at(StreamId stream) { return *streams_[stream].connection; }
  static StreamId id_of(const tcp::Connection& connection) { return static_cast<StreamId>(connection.tag()); }

  bool receive_from_device() {
    for (std::size_t burst = 0; burst < bursts_per_poll_; ++burst) {
      const std::span<rte_mbuf*> packets = queue_.receive();
      if (packets.empty()) return burst > 0;
      deliver(exchange_.sort(shard_, packets), stack_, now_);
      if (packets.size() < kBurstPackets) break;
    }
    return true;
  }

  bool receive_from_shards() {
    for (std::size_t burst = 0; burst < bursts_per_poll_; ++burst) {
      const std::span<rte_mbuf*> packets = exchange_.collect(shard_, handed_over_);
      if (packets.empty()) return burst > 0;
      deliver(packets, stack_, now_);
    }
    return true;
  }

  void flush() {
    stack_.flush(now_);
    queue_.flush(now_);
  }

  void say_goodbye() {
    const Instant deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    do {
      flush();
    } while ((stack_.blocked_by_link() || queue_.has_unsent()) && std::chrono::steady_clock::now() < deadline);
  }

  void on_open(tcp::Connection& connection) override {
    if (free_streams_.empty()) {
      free_streams_.push_back(static_cast<StreamId>(streams_.size()));
      streams_.emplace_back();
    }
    const StreamId stream = free_streams_.back();
    free_streams_.pop_back();
    streams_[stream].connection = &connection;
    connection.set_tag(stream);
    const tcp::Flow& flow = connection.flow();
    events_->on_open(stream, {proto::IpAddress::from_v4(htobe32(flow.remote.address)), flow.remote.port},
                     flow.local_port == plain_port_ ? Listener::kPlain : Listener::kTls);
  }

  void on_data(tcp::Connection& connection, std::string_view bytes) override {
    events_->on_data(id_of(connection), bytes);
  }
  void on_writable(tcp::Connection& connection) override { events_->on_writable(id_of(connection)); }
  void on_end_of_stream(tcp::Connection& connection) override { end(id_of(connection), false); }
  void on_failure(tcp::Connection& connection, tcp::Failure /*cause*/) override { end(id_of(connection), true); }

  void end(StreamId stream, bool failed) {
    if (!std::exchange(streams_[stream].ended, true)) events_->on_end(stream, failed);
  }

  Exchange& exchange_;
  const unsigned shard_;
  const std::uint16_t plain_port_;
  const std::size_t bursts_per_poll_;
  const bool has_wakeup_;
  ShardCounters& counters_;
  Queue queue_;
  tcp::Stack stack_;
  StreamEvents* events_ = nullptr;
  tcp::Time now_{};
  // When a packet last came, or the shard last sent.
  tcp::Time active_at_{};
  std::vector<Stream> streams_;
  std::vector<StreamId> free_streams_;
  std::array<rte_mbuf*, kBurstPackets> handed_over_{};
};

}  // namespace

std::unique_ptr<Transport> make_transport(const Port& port, Exchange& exchange, unsigned shard, tcp::Config config,
                                          const ListeningPorts& listening, ShardCounters& counters) {
  config.speaks_for_address = shard == 0;
  return std::make_unique<DpdkTransport>(port, exchange, shard, port.complete(config), listening, counters);
}

}  // namespace mx::dataplane::dpdk
