#include "dataplane/shard/shard.h"

#include "dataplane/memory/heap.h"

namespace mx::dataplane {
namespace {

// A shard turns at every tick. Time between two turns beyond this is a pause of its own, such as SIGSTOP or swapping.
constexpr Duration kLongestGap = std::chrono::milliseconds(200);

}  // namespace

Shard::Shard(SharedState& shared, unsigned index, Transport& transport, std::shared_ptr<const RulesTable> rules)
    : context_(shared, index, transport, std::move(rules)) {
  shared.shards[index].doorbell.connect([&transport] { transport.wake(); });
  on_tick();
}

Shard::~Shard() {
  context_.phase = Phase::kFinishing;
  connections_.close_all(CloseReason::kStopping);
  losses_.finish_dead_queues();
}

void Shard::run() {
  start();
  for (Spin spin(context_.settings.busy_poll); !has_quit();) {
    const bool found_work = turn();
    if (spin.is_over(found_work, context_.now)) sleep();
  }
}

bool Shard::turn() {
  const Instant last_turn = std::exchange(context_.now, context_.shared.clock.now());
  if (const Duration gap = context_.now - last_turn; gap > kLongestGap) liveness_.excuse(gap - kLongestGap);
  context_.pool.reclaim();
  context_.queue_memory.reclaim();

  // Other shards' messages and commands first: input is then routed by the latest word on who is there and who has
  // room.
  bool worked = mail_.collect([&](unsigned from, const ShardMessage& message) { on_shard_message(from, message); });
  worked |= changes_.take_commands();

  context_.memory.start_turn();
  worked |= forwarder_.start_turn();
  worked |= returns_.advance();
  worked |= snapshots_.advance();
  throttle_.release_due();
  worked |= reader_.resume_released();
  if (context_.transport.poll(context_.now)) {  // calls on_data(), which splits, checks and routes
    worked = true;
    reader_.check_memory_limit();  // a transport may have taken memory with no input to show for it
  }

  liveness_.advance();

  worked |= losses_.work_off_dead_queues();
  losses_.tell_full_peers();
  recording_.hand_over();
  worked |= mail_.publish();  // before the sends, so that other shards work while this one is in the kernel
  worked |= writer_.flush();
  mail_.publish();  // what the sends showed about who is full

  context_.memory.publish_if_changed_much();
  if (context_.now >= next_tick_) on_tick();
  if (worked) context_.counters.busy_ns.add((context_.shared.clock.now() - context_.now).count());
  return worked || !connections_.runnable.empty();
}

void Shard::sleep() {
  context_.shared.shards[context_.shard].doorbell.sleep_unless(
      [&] { return mail_.has_incoming() || changes_.has_commands(); },
      [&] {
        context_.transport.wait(
            std::min({connections_.timers.next_tick() - context_.now, reader_.patience(), throttle_.patience()}));
      });
}

void Shard::on_tick() {
  next_tick_ = connections_.timers.next_tick();
  context_.counters.next_turn_due_ns.set(next_tick_.time_since_epoch().count());
  context_.memory.publish();
  reader_.on_tick();
  snapshots_.on_tick();
  if (snapshots_.take_starved()) reader_.ask_for_relief();
  if (context_.now < next_trim_) return;
  next_trim_ = context_.now + kHeapTrimInterval;
  context_.pool.trim();
  // Not while traffic flows that needs no fresh memory, since it can take a millisecond.
  if (context_.pool.take_freed_bytes() > 0 || context_.counters.busy_ns.get() == busy_ns_at_trim_) trim_heap();
  busy_ns_at_trim_ = context_.counters.busy_ns.get();
}

void Shard::on_shard_message(unsigned from, const ShardMessage& message) {
  switch (message.kind) {
    case ShardMessage::Kind::kFrames:
      return forwarder_.deliver(message.run(), message.recipients());
    case ShardMessage::Kind::kMarker:
      return changes_.on_marker(from, message.number);
    case ShardMessage::Kind::kCall:
      return mail_.post(from, {.kind = ShardMessage::Kind::kAnswer, .number = message.number});
    case ShardMessage::Kind::kAnswer:
      return snapshots_.on_answer(from, message.number);
    case ShardMessage::Kind::kCredit:
      return forwarder_.on_credit(from);
    case ShardMessage::Kind::kQueueStatus:
      if (Peer* const peer = context_.peers.find(message.number, message.recipients().front().connection)) {
        connections_.set_queue_status(*peer, message.queue_status());
      }
      return;
    case ShardMessage::Kind::kDropped:
      if (Connection* const connection = connections_.find(message.recipients().front().connection)) {
        writer_.note_drops(*connection, static_cast<std::uint32_t>(message.number), message.number >> 32);
      }
      return;
  }
}

void Shard::on_open(StreamId stream, const proto::SocketAddress& remote, Listener) {
  connections_.open(stream, remote);
}

std::span<char> Shard::input_space(StreamId stream) { return reader_.input_space(connections_.at(stream)); }

void Shard::on_data(StreamId stream, std::string_view bytes) { reader_.on_data(connections_.at(stream), bytes); }

void Shard::on_end(StreamId stream, bool failed) { reader_.on_end(connections_.at(stream), failed); }

void Shard::on_writable(StreamId stream) { writer_.retry(connections_.at(stream)); }

}  // namespace mx::dataplane
