#include "dataplane/shard/shard.h"

namespace mx::dataplane {
namespace {

// The shared memory figure may lag by this much for each shard, so that its cache line is seldom written.
constexpr std::int64_t kMemorySlackBytes = 512 * 1024;
constexpr Duration kTrimInterval = std::chrono::seconds(2);

}  // namespace

Shard::Shard(SharedState& shared, unsigned index, Transport& transport, std::shared_ptr<const RulesTable> rules)
    : context_(shared, index, transport, std::move(rules)) {
  shared.shards[index].doorbell.connect([&transport] { transport.wake(); });
  on_tick();
}

Shard::~Shard() { connections_.close_all(CloseReason::kStopping); }

void Shard::run() {
  start();
  Instant idle_since = context_.now;
  bool was_idle = false;
  while (!has_quit()) {
    const bool is_idle = !turn();
    if (is_idle && !was_idle) idle_since = context_.now;
    was_idle = is_idle;
    if (is_idle && context_.now - idle_since >= context_.settings.busy_poll) sleep();
  }
}

bool Shard::turn() {
  context_.now = context_.shared.clock.now();

  // Mailboxes and commands first: input is then routed by the latest word on who is there and who has room.
  bool worked = mail_.collect([&](unsigned from, const ShardMessage& message) { on_shard_message(from, message); });
  worked |= changes_.take_commands();

  worked |= forwarder_.start_turn();
  worked |= reader_.resume_released();
  worked |= context_.transport.poll(context_.now);  // calls on_data(), which splits, checks and routes

  liveness_.advance();

  forwarder_.tell_drops();
  records_.hand_over();
  worked |= mail_.publish();  // before the sends, so that other shards work while this one is in the kernel
  worked |= writer_.flush();
  mail_.publish();  // what the sends showed about who is full

  context_.publish_memory(kMemorySlackBytes);
  if (context_.now >= next_tick_) on_tick();
  if (worked) context_.counters.busy_ns.add((context_.shared.clock.now() - context_.now).count());
  return worked || !connections_.runnable.empty();
}

void Shard::sleep() {
  context_.shared.shards[context_.shard].doorbell.sleep_unless(
      [&] { return mail_.has_incoming() || changes_.has_commands(); },
      [&] { context_.transport.wait(connections_.timers.next_tick() - context_.now); });
}

void Shard::on_tick() {
  next_tick_ = connections_.timers.next_tick();
  context_.counters.next_turn_due_ns.set(next_tick_.time_since_epoch().count());
  context_.publish_memory(0);
  if (context_.now < next_trim_) return;
  next_trim_ = context_.now + kTrimInterval;
  context_.pool.trim();
  if (!memory_is_short() && std::exchange(sparing_, false)) context_.transport.limit_reads(SIZE_MAX);
}

void Shard::on_shard_message(unsigned from, const ShardMessage& message) {
  switch (message.kind) {
    case ShardMessage::Kind::kFrames:
      return forwarder_.deliver(message.run(), message.recipients());
    case ShardMessage::Kind::kMarker:
      return changes_.on_marker(from, message.number);
    case ShardMessage::Kind::kCredit:
      return forwarder_.on_credit(from);
    case ShardMessage::Kind::kRoom:
      if (Peer* const peer = context_.peers.find(message.number, message.recipients().front().connection)) {
        connections_.set_room(*peer, message.room);
      }
      return;
    case ShardMessage::Kind::kDropped:
      if (Connection* const connection = connections_.find(message.recipients().front().connection)) {
        writer_.note_drops(*connection, message.number);
      }
      return;
  }
}

void Shard::on_open(StreamId stream, const proto::SocketAddress& remote, Listener) {
  connections_.open(stream, remote);
}

void Shard::on_data(StreamId stream, std::string_view bytes) {
  reader_.on_data(connections_.at(stream), bytes);
  context_.publish_memory(kMemorySlackBytes);
  if (memory_is_short() && !std::exchange(sparing_, true)) context_.transport.limit_reads(16 * 1024);
}

// Input that was read before a hold took effect must be kept, and many held senders must not add up to the limit.
bool Shard::memory_is_short() const {
  return context_.shared.memory.used_bytes() > context_.shared.memory.limit_bytes() / 8;
}

void Shard::on_end(StreamId stream, bool failed) { reader_.on_end(connections_.at(stream), failed); }

void Shard::on_writable(StreamId stream) { writer_.retry(connections_.at(stream)); }

}  // namespace mx::dataplane
