// Joins a queue, the steering and a TCP stack into what a shard polls. The shard's thread.
#include "dataplane/transport/dpdk/dpdk_transport.h"

#include <endian.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "dataplane/tcp/stack.h"
#include "dataplane/transport/dpdk/block_loans.h"
#include "dataplane/transport/dpdk/flow_sorter.h"
#include "dataplane/transport/dpdk/input_gatherer.h"
#include "dataplane/transport/dpdk/threads.h"
#include "dataplane/transport/running_time.h"
#include "proto/invariant.h"

namespace mx::dataplane::dpdk {
namespace {

// Without interrupts that it can rely on, a shard naps, for a sixteenth of the time that it has been idle, within these
// bounds.
constexpr Duration kShortestNap = std::chrono::microseconds(20);
constexpr Duration kLongestNap = std::chrono::milliseconds(1);
// The shared memory figure may lag by this much while the shard is busy, so that its cache line is seldom written.
constexpr std::int64_t kMemorySlackBytes = 256 * 1024;
constexpr Duration kOrphanSweepInterval = std::chrono::milliseconds(10);
constexpr std::size_t kMaxLentBytes = std::size_t{64} << 20U;

class DpdkTransport final : public Source, tcp::Application {
 public:
  DpdkTransport(const Port& port, Steering& steering, unsigned shard, const tcp::Config& config, BlockPool& pool,
                Budget& memory, ShardCounters& counters)
      : steering_(steering),
        shard_(shard),
        bursts_per_poll_(std::max<std::size_t>(kReadBudgetBytes / config.mtu / kBurstPackets, 1)),
        largest_piece_bytes_(std::max<std::size_t>(port.plan().buffer_bytes, tcp::kPageBytes)),
        keeper_(port.keeper()),
        memory_(memory),
        counters_(counters),
        clock_(counters.stages),
        queue_(port, shard, counters.queue, clock_),
        loans_(pool, std::min(config.total_buffer_bytes / 2, kMaxLentBytes)),
        stack_(config, queue_, *this, counters.tcp),
        input_(
            kReadBudgetBytes + largest_piece_bytes_, [this](StreamId stream) { return events_->input_space(stream); },
            [this](StreamId stream, std::string_view bytes) { deliver(stream, bytes); }) {
    for (const auto& listening : {steering.listening().plain, steering.listening().tls}) {
      if (listening) stack_.listen(*listening);
    }
  }

  // No kernel finishes our connections for us, so each peer is told now.
  ~DpdkTransport() override {
    drain_output();
    stack_.abort_all();
    drain_output();
    memory_.add(-published_bytes_);
  }

  void start(StreamEvents& events) override {
    events_ = &events;
    register_thread();
  }

  StreamId connect(const proto::SocketAddress& remote) override {
    const auto refuse = [&](int error) {
      return std::system_error(error, std::generic_category(), "cannot connect to " + remote.to_string());
    };
    if (!remote.ip.is_v4()) throw refuse(EAFNOSUPPORT);
    std::uint32_t address = 0;
    std::memcpy(&address, &remote.ip.bytes[12], sizeof address);
    tcp::Connection* const connection = stack_.connect({be32toh(address), remote.port}, now_);
    if (connection == nullptr) throw refuse(EADDRNOTAVAIL);
    return add_stream(*connection);
  }

  bool poll(Instant now) override {
    now_ = time_.advance(now);
    if (memory_.exceeded() && now_ >= next_sweep_) [[unlikely]] {
      next_sweep_ = now_ + kOrphanSweepInterval;
      stack_.abort_orphans();
    }
    queue_.attend();
    if (keeper_.path_changes() != path_changes_ && queue_.has_device()) [[unlikely]] {
      path_changes_ = keeper_.path_changes();
      stack_.announce();
    }
    // What the last turn owes, if it had nothing to send that would have carried it.
    flush();
    clock_.begin_turn();
    bool any_packet = receive_from_device();
    any_packet = receive_from_shards() || any_packet;
    if (any_packet) take_packets();
    const bool any_timer = stack_.advance(now_);
    if (any_packet || any_timer) finish_input();
    publish(any_packet ? kMemorySlackBytes : 0);
    return any_packet || any_timer;
  }

  void wait(Duration timeout) override {
    std::array<pollfd, kWatchedDescriptors> watched{kNotWatched, kNotWatched};
    sleep_on(watched, begin_wait(timeout, watched));
    end_wait(watched);
  }

  Duration begin_wait(Duration timeout, Watched watched) override {
    flush();
    publish(0);
    if (!queue_.has_device()) {
      timeout = std::min(timeout, kLongestNap);
    } else if (stack_.needs_flush() || queue_.has_unsent()) {
      timeout = std::min(timeout, kShortestNap);  // No device says when it has room again.
    } else {
      timeout = std::min(timeout, stack_.next_deadline() - now_);
    }
    counters_.naps.set(queue_.wakes_reliably() ? 0 : 1);
    if (!queue_.wakes_reliably())
      timeout = std::min(timeout, std::clamp((now_ - active_at_) / 16, kShortestNap, kLongestNap));
    time_.will_sleep(timeout);
    return queue_.begin_wait(steering_.begin_wait(shard_, timeout, watched[0]), watched[1]);
  }

  void end_wait(Watched watched) override {
    steering_.end_wait(shard_, watched[0]);
    queue_.end_wait(watched[1]);
  }

  void wake() override { steering_.wake(shard_); }

  void send(std::span<Send> sends) override {
    const StageClock::Scope scope(clock_, Stage::kTcpOutput);
    for (Send& one : sends) {
      tcp::Connection& connection = at(one.stream);
      one.taken = 0;
      for (std::size_t index = 0; index < one.parts.size(); ++index) {
        const iovec& part = one.parts[index];
        const std::size_t taken = loans_.send(connection, {static_cast<const char*>(part.iov_base), part.iov_len},
                                              one.blocks.empty() ? nullptr : one.blocks[index]);
        one.taken += taken;
        if (taken < part.iov_len) break;
      }
      one.failed = !connection.can_send();
      active_at_ = now_;
    }
    flush();
  }

  void stop_reading(StreamId stream) override {
    streams_[stream].paused = true;
    at(stream).pause();
  }

  void resume_reading(StreamId stream) override {
    streams_[stream].paused = false;
    if (!streams_[stream].throttled) at(stream).resume();
  }

  void limit_reads(std::size_t max_bytes) override { read_budget_bytes_ = std::min(max_bytes, kReadBudgetBytes); }
  void shutdown_output(StreamId stream) override { at(stream).shutdown(); }

  void discard_at_close(StreamId stream) override { streams_[stream].discards = true; }

  // With no memory left, a stream that is closed to make room must not live on in the stack.
  void close(StreamId stream) override {
    tcp::Connection& connection = at(stream);
    (streams_[stream].discards || memory_.exceeded()) && connection.unacknowledged_bytes() > 0 ? connection.abort()
                                                                                               : connection.close();
    input_.discard(stream);
    streams_[stream] = {};
    free_streams_.push_back(stream);
    publish(0);
  }

  HeldMemory held_memory(StreamId stream) override {
    const std::size_t input_bytes = at(stream).receive_buffer_bytes();
    return {input_bytes, at(stream).memory_bytes() - input_bytes + at(stream).borrowed_bytes()};
  }

  std::size_t unacknowledged_bytes(StreamId stream) override { return at(stream).unacknowledged_bytes(); }
  bool is_dead(StreamId stream) override { return at(stream).remote_is_done(); }
  void stop_accepting() override { stack_.stop_listening(); }
  std::uint64_t accept_failures() const override { return counters_.tcp[tcp::Counter::kConnectionsRefused]; }

 private:
  struct Stream {
    tcp::Connection* connection = nullptr;
    bool paused = false;     // by the shard
    bool throttled = false;  // paused by us, since it has had its input for this poll
    bool writable = false;   // and not yet told
    bool ended = false;
    bool discards = false;
  };

  tcp::Connection& at(StreamId stream) {
    MX_INVARIANT(streams_[stream].connection != nullptr);
    return *streams_[stream].connection;
  }
  static StreamId id_of(const tcp::Connection& connection) { return static_cast<StreamId>(connection.tag()); }

  bool receive_from_device() {
    for (std::size_t burst = 0; burst < bursts_per_poll_; ++burst) {
      const std::span<rte_mbuf*> packets = queue_.receive();
      if (packets.empty()) return burst > 0;
      keep(steering_.sort(shard_, packets));
      if (packets.size() < kBurstPackets) break;
    }
    return true;
  }

  bool receive_from_shards() {
    for (std::size_t burst = 0; burst < bursts_per_poll_; ++burst) {
      const std::span<rte_mbuf*> packets = steering_.collect(shard_, handed_over_);
      if (packets.empty()) return burst > 0;
      keep(packets);
    }
    return true;
  }

  void keep(std::span<rte_mbuf*> packets) { received_.insert(received_.end(), packets.begin(), packets.end()); }

  // No packet outlives its poll, so a slow reader pins none.
  void take_packets() {
    const StageClock::Scope scope(clock_, Stage::kTcpInput);
    clock_.note_packets(received_.size());
    active_at_ = now_;
    for (const std::span<const tcp::IncomingFrame> frames : sorter_.sort(received_)) {
      first_packet_ = frames.front().bytes;
      stack_.receive(frames, now_);
      input_.deliver();
    }
    first_packet_ = {};
    rte_pktmbuf_free_bulk(received_.data(), received_.size());
    received_.clear();
  }

  void finish_input() {
    input_.deliver();
    for (const StreamId stream : throttled_) {
      if (std::exchange(streams_[stream].throttled, false) && !streams_[stream].paused) at(stream).resume();
    }
    throttled_.clear();
    for (const StreamId stream : writable_) {
      if (std::exchange(streams_[stream].writable, false)) events_->on_writable(stream);
    }
    writable_.clear();
  }

  void deliver(StreamId stream, std::string_view bytes) {
    if (at(stream).has_unread()) throttle(stream);
    const StageClock::Scope scope(clock_, Stage::kRouting);
    events_->on_data(stream, bytes);
  }

  // The stack keeps what else comes for the stream until the next poll.
  void throttle(StreamId stream) {
    if (!std::exchange(streams_[stream].throttled, true)) throttled_.push_back(stream);
    at(stream).pause();
  }

  void publish(std::int64_t slack_bytes) {
    const std::int64_t change_bytes = static_cast<std::int64_t>(stack_.memory_bytes()) - published_bytes_;
    if (std::abs(change_bytes) <= slack_bytes) return;
    memory_.add(change_bytes);
    published_bytes_ += change_bytes;
    counters_.connections.set(stack_.connections());
    counters_.buffered_bytes.set(stack_.buffered_bytes());
  }

  void flush() {
    if (!stack_.needs_flush() && !queue_.has_unsent()) return;
    const StageClock::Scope scope(clock_, Stage::kTcpOutput);
    stack_.flush(now_);
    queue_.flush(now_);
  }

  void drain_output() {
    const Instant deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    do {
      flush();
    } while ((stack_.needs_flush() || queue_.has_unsent()) && std::chrono::steady_clock::now() < deadline);
  }

  StreamId add_stream(tcp::Connection& connection) {
    if (free_streams_.empty()) {
      free_streams_.push_back(static_cast<StreamId>(streams_.size()));
      streams_.emplace_back();
    }
    const StreamId stream = free_streams_.back();
    free_streams_.pop_back();
    streams_[stream].connection = &connection;
    connection.set_tag(stream);
    return stream;
  }

  void on_open(tcp::Connection& connection) override {
    input_.deliver();
    const tcp::Flow& flow = connection.flow();
    Listener listener = Listener::kNone;
    if (flow.local_port == steering_.listening().plain) listener = Listener::kPlain;
    if (flow.local_port == steering_.listening().tls) listener = Listener::kTls;
    const StreamId stream = listener == Listener::kNone ? id_of(connection) : add_stream(connection);
    events_->on_open(stream, {proto::IpAddress::from_v4(htobe32(flow.remote.address)), flow.remote.port}, listener);
  }

  std::span<char> input_space(tcp::Connection& connection) override {
    if (input_.stream() != id_of(connection) || input_.size() >= read_budget_bytes_) return {};
    const std::span<char> space = input_.spare_space();
    return space.first(std::min(space.size(), read_budget_bytes_ - input_.size()));
  }

  void on_data(tcp::Connection& connection, std::string_view bytes) override {
    const StreamId stream = id_of(connection);
    if (input_.stream() != stream) {
      input_.deliver();
      if (streams_[stream].connection != &connection) return;  // another stream's callback closed it
    }
    const bool is_in_packet =
        std::less_equal()(first_packet_.begin(), bytes.begin()) && std::less_equal()(bytes.end(), first_packet_.end());
    input_.add(stream, bytes, is_in_packet);
    if (input_.size() + largest_piece_bytes_ > read_budget_bytes_) throttle(stream);
  }

  // Told later, since no event may come between a stream's input_space() and its on_data().
  void on_writable(tcp::Connection& connection) override {
    if (!std::exchange(streams_[id_of(connection)].writable, true)) writable_.push_back(id_of(connection));
  }

  void on_end_of_stream(tcp::Connection& connection) override { end(connection, false); }
  void on_failure(tcp::Connection& connection, tcp::Failure /*cause*/) override { end(connection, true); }

  void end(const tcp::Connection& connection, bool failed) {
    const StreamId stream = id_of(connection);
    input_.deliver();
    if (streams_[stream].connection != &connection) return;
    if (!std::exchange(streams_[stream].ended, true)) events_->on_end(stream, failed);
  }

  Steering& steering_;
  const unsigned shard_;
  const std::size_t bursts_per_poll_;
  const std::size_t largest_piece_bytes_;  // that the stack hands over at once
  const PortKeeper& keeper_;
  std::uint64_t path_changes_ = 0;
  Budget& memory_;
  ShardCounters& counters_;
  StageClock clock_;
  Queue queue_;
  BlockLoans loans_;
  tcp::Stack stack_;
  StreamEvents* events_ = nullptr;
  RunningTime time_;
  tcp::Time now_{};
  tcp::Time next_sweep_{};
  std::int64_t published_bytes_ = 0;
  // When a packet last came, or the shard last sent.
  tcp::Time active_at_{};
  std::vector<Stream> streams_;
  std::vector<StreamId> free_streams_;
  std::size_t read_budget_bytes_ = kReadBudgetBytes;

  // Of one poll.
  InputGatherer input_;
  std::array<rte_mbuf*, kBurstPackets> handed_over_{};
  std::vector<rte_mbuf*> received_;
  FlowSorter sorter_;
  std::string_view first_packet_;  // of the flow that the stack is looking at
  std::vector<StreamId> throttled_;
  std::vector<StreamId> writable_;
};

}  // namespace

std::unique_ptr<Source> make_transport(const Port& port, Steering& steering, unsigned shard, tcp::Config config,
                                       BlockPool& pool, Budget& memory, ShardCounters& counters) {
  const unsigned shards = port.plan().queue_pairs;
  config.speaks_for_address = config.speaks_for_address && shard == 0;
  config.port_modulus = shards;
  config.port_remainder = shard;
  config.total_buffer_bytes = std::min<std::size_t>(config.total_buffer_bytes, memory.limit_bytes() / 8 / shards);
  return std::make_unique<DpdkTransport>(port, steering, shard, port.complete(config), pool, memory, counters);
}

}  // namespace mx::dataplane::dpdk
