#include "dataplane/shard/courier.h"

namespace mx::dataplane {
namespace {

constexpr Duration kSampleInterval = std::chrono::milliseconds(1);
constexpr Duration kLongTurn = std::chrono::microseconds(500);

}  // namespace

Courier::Courier(ShardContext& context, Connections& connections, Writer& writer, Mail& mail)
    : context_(context),
      connections_(connections),
      writer_(writer),
      mail_(mail),
      translator_(context),
      addressees_by_shard_(context.settings.shards),
      held_for_credit_(context.settings.shards) {}

// A blocked peer's frames are queued one at a time, so that it is full at exactly its limit.
void Courier::note_tight_recipient(Peer& peer) {
  has_tight_recipient_ = true;
  if (peer.room == Room::kWaiting) peer.waiters.push_back({connections_.hold(*sender_), context_.now});
}

[[gnu::noinline]] void Courier::start_run(const Parcel& frame, bool alone) {
  finish_run();
  if (recipients_.empty()) return;
  run_ = frame;
  run_recipients_.swap(recipients_);
  if (alone) finish_run();
}

void Courier::finish_run() {
  if (run_recipients_.empty()) return;
  if (context_.now >= next_sample_) {
    run_.sampled_at = context_.now;
    next_sample_ = context_.now + kSampleInterval;
  }
  if (run_.bytes.size() >= kForwardFromBytes) forward_run();
  if (!run_recipients_.empty()) copy_run();
  run_recipients_.clear();
  run_.bytes = {};
}

// Takes those that it reaches off the run's recipients. What is forwarded is not the copy that was checked, and a
// sender on this host that lent its pages (sendfile) can change them afterwards. So the sender must have promised not
// to, and rules that limit senders take no promise.
void Courier::forward_run() {
  if (run_.block != nullptr || !sender_->allows_splice || !context_.settings.forwards ||
      context_.rules->enforces_access())
    return;
  std::erase_if(run_recipients_, [&](const Peer* peer) {
    if (peer->connection.shard != context_.shard) return false;
    Connection& connection = connections_.at(peer->connection.stream);
    if (needs_translation(run_, connection.dialect) || !writer_.forward(connection, run_)) return false;
    context_.counters.delivered_messages.add(run_.frames);
    return true;
  });
}

void Courier::copy_run() {
  const Peer& first = *run_recipients_.front();
  // Where a second copy would follow, a block is the only one.
  Block* shared = nullptr;
  if (run_.block == nullptr && run_.bytes.size() >= kShareFromBytes &&
      (run_recipients_.size() > 1 || first.connection.shard != context_.shard)) {
    run_.block = shared = context_.pool.copy_of(run_.bytes);
    run_.bytes = shared->bytes();
  }
  if (run_recipients_.size() == 1) {
    const Addressee addressee{first.connection, first.type};
    dispatch(run_, first.connection.shard, {&addressee, 1});
  } else {
    dispatch_by_shard(run_);
  }
  if (shared != nullptr) context_.pool.release(shared);
}

void Courier::dispatch_by_shard(const Parcel& parcel) {
  for (const Peer* peer : run_recipients_) {
    std::vector<Addressee>& addressees = addressees_by_shard_[peer->connection.shard];
    if (addressees.empty()) addressed_shards_.push_back(peer->connection.shard);
    addressees.push_back({peer->connection, peer->type});
  }
  for (const unsigned shard : addressed_shards_) {
    dispatch(parcel, shard, addressees_by_shard_[shard]);
    addressees_by_shard_[shard].clear();
  }
  addressed_shards_.clear();
}

void Courier::dispatch(const Parcel& parcel, unsigned shard, std::span<const Addressee> addressees) {
  if (shard == context_.shard) return deliver(parcel, addressees);
  mail_.post_frames(shard, parcel, addressees);
  if (mail_.over_credit(shard)) held_for_credit_[shard].push_back(connections_.hold(*sender_));
}

void Courier::on_credit(unsigned shard) {
  if (!mail_.over_credit(shard)) connections_.release_all(held_for_credit_[shard]);
}

void Courier::deliver(const Parcel& parcel, std::span<const Addressee> addressees) {
  std::array<Parcel, 2> translations;  // by dialect, each made for the first peer that needs it
  for (const Addressee& addressee : addressees) {
    Connection* const connection = connections_.find(addressee.connection);
    if (connection == nullptr || !connection->takes_output()) [[unlikely]] {
      context_.count_dropped_frames(DropReason::kPeerGone, parcel.bytes, addressee.peer_type);
      continue;
    }
    context_.counters.delivered_messages.add(parcel.frames);
    if (!needs_translation(parcel, connection->dialect)) [[likely]] {
      writer_.enqueue(*connection, parcel);
      continue;
    }
    Parcel& translation = translations[static_cast<std::size_t>(connection->dialect)];
    if (translation.block == nullptr)
      translation = translator_.translate(parcel, connection->dialect, addressee.peer_type);
    if (translation.frames > 0) writer_.enqueue(*connection, translation);
  }
  for (const Parcel& translation : translations) {
    if (translation.block != nullptr) context_.pool.release(translation.block);
  }
}

void Courier::yield_if_turn_is_long() {
  if (context_.fabric.clock.now() - context_.now > kLongTurn) yielded_.push_back(connections_.hold(*sender_));
}

bool Courier::start_turn() {
  if (yielded_.empty()) return false;
  connections_.release_all(yielded_);
  return true;
}

void Courier::note_drop(Peer& peer) {
  if (peer.untold_drops++ == 0) peers_with_untold_drops_.push_back(peer.id);
}

void Courier::tell_drops() {
  for (const std::uint64_t id : peers_with_untold_drops_) {
    Peer* const peer = context_.peers.find(id);
    if (peer == nullptr || peer->untold_drops == 0) continue;
    const std::uint64_t count = std::exchange(peer->untold_drops, 0);
    if (peer->connection.shard == context_.shard) {
      writer_.note_drops(connections_.at(peer->connection.stream), count);
    } else {
      const Addressee addressee{peer->connection, peer->type};
      mail_.post(peer->connection.shard, {.kind = Letter::Kind::kDropped, .number = count}, {&addressee, 1});
    }
  }
  peers_with_untold_drops_.clear();
}

}  // namespace mx::dataplane
