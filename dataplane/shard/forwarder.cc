#include "dataplane/shard/forwarder.h"

namespace mx::dataplane {
namespace {

constexpr Duration kSampleInterval = std::chrono::milliseconds(1);
constexpr Duration kLongTurn = std::chrono::microseconds(500);

}  // namespace

Forwarder::Forwarder(ShardContext& context, Connections& connections, Writer& writer, Mailboxes& mail, Losses& losses,
                     RecordBuffer& recording)
    : context_(context),
      connections_(connections),
      writer_(writer),
      mail_(mail),
      losses_(losses),
      recording_(recording),
      recipients_by_shard_(context.settings.shards),
      held_for_credit_(context.settings.shards) {}

// All of the common path is inlined here; what is rare says `noinline`.
[[gnu::flatten]] bool Forwarder::forward(const Run& frame, const proto::Envelope& message, const Decision& decision) {
  if (!decision.drops.empty() || recording_.on()) [[unlikely]] {
    account(message, decision);
  }
  for (Peer* const peer : decision.waits_for) connections_.wait_for_room(*sender_, *peer);
  if (decision.may_have_been_slow) yield_if_turn_is_long();

  // Of several copies, one that goes to a peer whose socket takes it counts as written, and none is followed.
  Handling handling = decision.handling;
  const std::size_t copies = decision.recipients.size();
  if (copies > 1 && decision.backed_up_recipients < copies) handling.on_loss = Handling::OnLoss::kCount;

  const bool goes_alone = decision.goes_alone || frame.is_batch;
  if (!goes_alone && continues_run(frame, handling, decision)) {
    extend_run(frame.bytes.end(), 1);
  } else {
    start_run(frame, handling, decision);
    if (goes_alone) finish_run();
  }
  if (decision.report.wanted) [[unlikely]] {
    report(frame, message, decision.report);
  }
  return decision.is_repeatable && has_open_run() && !recording_.on();
}

bool Forwarder::continues_run(const Run& frame, Handling handling, const Decision& decision) const {
  if (frame.bytes.data() != run_.bytes.data() + run_.bytes.size() || handling != run_.handling ||
      decision.freshness != run_freshness_ ||
      !std::ranges::equal(decision.recipients, run_recipients_, std::equal_to())) {
    return false;
  }
  return run_.fan_out == nullptr || std::ranges::equal(run_.fan_out->peer_types(), decision.types_to_report_on_loss);
}

void Forwarder::start_run(const Run& frame, Handling handling, const Decision& decision) {
  finish_run();
  run_freshness_ = decision.freshness;
  if (decision.recipients.empty()) return run_freshness_.is_retained ? retain(frame.bytes) : void();
  run_ = frame;
  run_.handling = handling;
  if (run_freshness_.type != nullptr) [[unlikely]] {
    run_.set_freshness(run_freshness_, context_.now);
  }
  for (Peer* const peer : decision.recipients) run_recipients_.push_back(peer);
  if (run_recipients_.size() > 1 && handling.on_loss != Handling::OnLoss::kCount) {
    run_.fan_out = context_.queue_memory.make<FanOut>(
        &context_.queue_memory, static_cast<std::uint32_t>(run_recipients_.size()), decision.types_to_report_on_loss);
  }
}

[[gnu::noinline]] void Forwarder::account(const proto::Envelope& message, const Decision& decision) {
  const std::vector<PeerType>& types = context_.rules->peer_types();
  const std::uint32_t from = types[sender_->peer_type].number;
  for (const Drop& drop : decision.drops) {
    if (drop.is_loss) losses_.count(drop, message);
    if (!recording_.on()) continue;
    recording_.add(message, {from, drop.recipient_id, types[drop.peer_type].number, drop.reason,
                             drop.is_reported && message.sender != 0});
  }
  if (!recording_.on()) return;
  for (const Peer* const peer : decision.recipients)
    recording_.add(message, {from, peer->id, types[peer->type].number});
}

[[gnu::noinline]] void Forwarder::retain(std::string_view frames) {
  context_.retained[run_freshness_.type->index]->store(frames, context_.spare_parser, context_.applied_change,
                                                       context_.now);
  context_.shared.retained.keep_within_memory();
}

[[gnu::noinline]] void Forwarder::report(const Run& frame, const proto::Envelope& message, const Report& report) {
  finish_run();
  hold_if_over_credit(losses_.send_report(report, message, frame.body()));
}

[[gnu::noinline, gnu::flatten]] void Forwarder::finish_run() {
  if (run_recipients_.empty()) return;
  // First, so that no snapshot gives an older value behind these.
  if (run_freshness_.is_retained) [[unlikely]] {
    retain(run_.bytes);
  }
  if (context_.now >= next_sample_) {
    run_.sampled_at = context_.now;
    next_sample_ = context_.now + kSampleInterval;
  }
  Block* const made = run_.bytes.size() >= kShareFromBytes ? choose_block() : nullptr;
  for (const Peer* const peer : run_recipients_) {
    const unsigned shard = peer->connection.shard;
    if (shard == context_.shard) {
      deliver_here(run_, connections_.at(peer->connection.stream));
      continue;
    }
    if (recipients_by_shard_[shard].empty()) addressed_shards_.push_back(shard);
    recipients_by_shard_[shard].push_back({peer->connection, peer->type});
  }
  release_translations();
  if (!addressed_shards_.empty()) post_to_other_shards();
  if (made != nullptr) context_.pool.release(made);
  run_recipients_.clear();
  run_.bytes = {};
  if (context_.memory.turn_has_taken_enough() && sender_->holds == 0) yielded_.push_back(connections_.hold(*sender_));
}

// A large run is shared where it lies, unless it would wait there and keep much else alive. Failing that, it gets a
// block of its own where a second copy would follow. Returns that block.
[[gnu::noinline]] Block* Forwarder::choose_block() {
  const auto is_remote = [&](const Peer* peer) { return peer->connection.shard != context_.shard; };
  const auto may_wait = [&](const Peer* peer) { return is_remote(peer) || peer->queue.room != Room::kFlowing; };
  if (run_.block != nullptr && pins_too_much(run_.bytes.size(), *run_.block) &&
      std::ranges::any_of(run_recipients_, may_wait)) {
    run_.block = nullptr;
  }
  if (run_.block != nullptr || (run_recipients_.size() == 1 && !is_remote(run_recipients_.front()))) return nullptr;
  run_.block = context_.pool.copy_of(run_.bytes);
  run_.bytes = run_.block->bytes();
  return run_.block;
}

[[gnu::noinline]] void Forwarder::post_to_other_shards() {
  for (const unsigned shard : addressed_shards_) {
    mail_.post_frames(shard, run_, recipients_by_shard_[shard]);
    recipients_by_shard_[shard].clear();
    hold_if_over_credit(shard);
  }
  addressed_shards_.clear();
}

void Forwarder::hold_if_over_credit(unsigned shard) {
  if (mail_.over_credit(shard)) held_for_credit_[shard].push_back(connections_.hold(*sender_));
}

void Forwarder::on_credit(unsigned shard) {
  if (!mail_.over_credit(shard)) connections_.release_all(held_for_credit_[shard]);
}

void Forwarder::deliver(const Run& run, std::span<const Recipient> recipients) {
  for (const Recipient& recipient : recipients) {
    Connection* const connection = connections_.find(recipient.connection);
    if (connection != nullptr && connection->takes_output()) [[likely]] {
      deliver_here(run, *connection);
    } else {
      losses_.lose(run, recipient.peer_type, DropReason::kPeerGone);
    }
  }
  release_translations();
}

void Forwarder::deliver_here(const Run& run, Connection& connection) {
  context_.counters.delivered_messages.add(run.frames);
  if (needs_translation(run, connection.dialect)) [[unlikely]] {
    return deliver_translated(run, connection);
  }
  writer_.enqueue(connection, run);
}

[[gnu::noinline]] void Forwarder::deliver_translated(const Run& run, Connection& connection) {
  Run& translation = translations_[static_cast<std::size_t>(connection.dialect)];
  if (translation.block == nullptr) translation = translator_.translate(run, connection.dialect, connection.peer_type);
  if (translation.fan_out == nullptr) context_.queue_memory.settle_quietly(run.fan_out);
  if (translation.frames > 0) writer_.enqueue(connection, translation);
}

void Forwarder::release_translations() {
  for (Run& translation : translations_) {
    if (translation.block != nullptr) context_.pool.release(std::exchange(translation.block, nullptr));
  }
}

[[gnu::noinline]] void Forwarder::yield_if_turn_is_long() {
  if (context_.shared.clock.now() - context_.now > kLongTurn) yielded_.push_back(connections_.hold(*sender_));
}

bool Forwarder::start_turn() {
  if (yielded_.empty()) return false;
  connections_.release_all(yielded_);
  return true;
}

}  // namespace mx::dataplane
