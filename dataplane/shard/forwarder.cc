#include "dataplane/shard/forwarder.h"

namespace mx::dataplane {
namespace {

constexpr Duration kSampleInterval = std::chrono::milliseconds(1);
constexpr Duration kLongTurn = std::chrono::microseconds(500);

}  // namespace

Forwarder::Forwarder(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail)
    : context_(context),
      connections_(connections),
      writer_(writer),
      mail_(mail),
      translator_(context),
      recipients_by_shard_(context.settings.shards),
      held_for_credit_(context.settings.shards) {}

// A blocked peer's frames are queued one at a time, so that it is full at exactly its limit.
void Forwarder::note_tight_recipient(Peer& peer) {
  has_tight_recipient_ = true;
  if (peer.room == Room::kWaiting) peer.waiters.push_back({connections_.hold(*sender_), context_.now});
}

[[gnu::noinline]] void Forwarder::start_run(const Run& frame, bool alone) {
  finish_run();
  if (recipients_.empty()) return;
  run_ = frame;
  run_recipients_.swap(recipients_);
  if (alone) finish_run();
}

void Forwarder::finish_run() {
  if (run_recipients_.empty()) return;
  if (context_.now >= next_sample_) {
    run_.sampled_at = context_.now;
    next_sample_ = context_.now + kSampleInterval;
  }
  copy_run();
  run_recipients_.clear();
  run_.bytes = {};
}

void Forwarder::copy_run() {
  const Peer& first = *run_recipients_.front();
  // Where a second copy would follow, a block is the only one.
  Block* shared = nullptr;
  if (run_.block == nullptr && run_.bytes.size() >= kShareFromBytes &&
      (run_recipients_.size() > 1 || first.connection.shard != context_.shard)) {
    run_.block = shared = context_.pool.copy_of(run_.bytes);
    run_.bytes = shared->bytes();
  }
  if (run_recipients_.size() == 1) {
    const Recipient recipient{first.connection, first.type};
    dispatch(run_, first.connection.shard, {&recipient, 1});
  } else {
    dispatch_by_shard(run_);
  }
  if (shared != nullptr) context_.pool.release(shared);
}

void Forwarder::dispatch_by_shard(const Run& run) {
  for (const Peer* peer : run_recipients_) {
    std::vector<Recipient>& recipients = recipients_by_shard_[peer->connection.shard];
    if (recipients.empty()) addressed_shards_.push_back(peer->connection.shard);
    recipients.push_back({peer->connection, peer->type});
  }
  for (const unsigned shard : addressed_shards_) {
    dispatch(run, shard, recipients_by_shard_[shard]);
    recipients_by_shard_[shard].clear();
  }
  addressed_shards_.clear();
}

void Forwarder::dispatch(const Run& run, unsigned shard, std::span<const Recipient> recipients) {
  if (shard == context_.shard) return deliver(run, recipients);
  mail_.post_frames(shard, run, recipients);
  if (mail_.over_credit(shard)) held_for_credit_[shard].push_back(connections_.hold(*sender_));
}

void Forwarder::on_credit(unsigned shard) {
  if (!mail_.over_credit(shard)) connections_.release_all(held_for_credit_[shard]);
}

void Forwarder::deliver(const Run& run, std::span<const Recipient> recipients) {
  std::array<Run, 2> translations;  // by dialect, each made for the first peer that needs it
  for (const Recipient& recipient : recipients) {
    Connection* const connection = connections_.find(recipient.connection);
    if (connection == nullptr || !connection->takes_output()) [[unlikely]] {
      context_.count_dropped_frames(DropReason::kPeerGone, run.bytes, recipient.peer_type);
      continue;
    }
    context_.counters.delivered_messages.add(run.frames);
    if (!needs_translation(run, connection->dialect)) [[likely]] {
      writer_.enqueue(*connection, run);
      continue;
    }
    Run& translation = translations[static_cast<std::size_t>(connection->dialect)];
    if (translation.block == nullptr)
      translation = translator_.translate(run, connection->dialect, recipient.peer_type);
    if (translation.frames > 0) writer_.enqueue(*connection, translation);
  }
  for (const Run& translation : translations) {
    if (translation.block != nullptr) context_.pool.release(translation.block);
  }
}

void Forwarder::yield_if_turn_is_long() {
  if (context_.shared.clock.now() - context_.now > kLongTurn) yielded_.push_back(connections_.hold(*sender_));
}

bool Forwarder::start_turn() {
  if (yielded_.empty()) return false;
  connections_.release_all(yielded_);
  return true;
}

void Forwarder::note_drop(Peer& peer) {
  if (peer.untold_drops++ == 0) peers_with_untold_drops_.push_back(peer.id);
}

void Forwarder::tell_drops() {
  for (const std::uint64_t id : peers_with_untold_drops_) {
    Peer* const peer = context_.peers.find(id);
    if (peer == nullptr || peer->untold_drops == 0) continue;
    const std::uint64_t count = std::exchange(peer->untold_drops, 0);
    if (peer->connection.shard == context_.shard) {
      writer_.note_drops(connections_.at(peer->connection.stream), count);
    } else {
      const Recipient recipient{peer->connection, peer->type};
      mail_.post(peer->connection.shard, {.kind = ShardMessage::Kind::kDropped, .number = count}, {&recipient, 1});
    }
  }
  peers_with_untold_drops_.clear();
}

}  // namespace mx::dataplane
