#include "dataplane/shard/mailboxes.h"

#include <algorithm>

namespace mx::dataplane {

std::string_view ShardMessage::content() const {
  if (block != nullptr) return {block->data() + block_offset, content_bytes};
  return {reinterpret_cast<const char*>(recipients().data() + recipient_count), content_bytes};
}

Run ShardMessage::run() const {
  return {content(),  block,      frames, dialect, is_batch, handling, fan_out, Instant(Duration(number)),
          expires_at, latest_type};
}

QueueStatus ShardMessage::queue_status() const {
  QueueStatus status;
  content().copy(reinterpret_cast<char*>(&status), sizeof status);
  return status;
}

Mailboxes::Mailboxes(ShardContext& context)
    : context_(context),
      mailboxes_(context.shared.shards[context.shard].mailboxes),
      outboxes_(context.settings.shards) {}

// Every shard has stopped by now, and messages that came after this one's last turn are still to be freed.
Mailboxes::~Mailboxes() {
  collect([&](unsigned, const ShardMessage& message) {
    for (std::uint32_t copy = 0; copy < message.recipient_count; ++copy)
      context_.queue_memory.settle_quietly(message.fan_out);
  });
  for (Outbox& outbox : outboxes_) {
    while (outbox.newest != nullptr) context_.pool.release(std::exchange(outbox.newest, outbox.newest->next));
  }
}

void Mailboxes::post(unsigned shard, ShardMessage message, std::span<const Recipient> recipients,
                     std::string_view bytes) {
  constexpr std::size_t kMaxChunkBytes = 64 * 1024;
  message.recipient_count = recipients.size();
  if (message.block == nullptr) message.content_bytes = bytes.size();
  const std::size_t size = message.size();

  Outbox& outbox = outboxes_[shard];
  if (outbox.newest == nullptr || outbox.newest->spare() < size) {
    const std::size_t previous_bytes = outbox.newest != nullptr ? outbox.newest->size : 0;
    Block* const chunk = context_.pool.allocate(std::max(size, std::min(4 * previous_bytes, kMaxChunkBytes)));
    if (outbox.newest == nullptr) {
      outbox.oldest = chunk;
      unpublished_.push_back(shard);
    }
    chunk->next = std::exchange(outbox.newest, chunk);
    outbox.in_flight_bytes += chunk->capacity;
  }
  auto* const placed = new (outbox.newest->end()) ShardMessage(message);
  Recipient* const after =
      std::uninitialized_copy(recipients.begin(), recipients.end(), reinterpret_cast<Recipient*>(placed + 1));
  bytes.copy(reinterpret_cast<char*>(after), bytes.size());
  outbox.newest->size += size;
  outbox.in_flight_bytes += message.further_credit_bytes();
}

void Mailboxes::post_to_all_others(const ShardMessage& message, std::span<const Recipient> recipients,
                                   std::string_view bytes) {
  for (unsigned shard = 0; shard < outboxes_.size(); ++shard) {
    if (shard != context_.shard) post(shard, message, recipients, bytes);
  }
}

void Mailboxes::post_queue_status(const Peer& peer, const QueueStatus& status) {
  const Recipient subject{peer.connection, peer.type};
  post_to_all_others({.kind = ShardMessage::Kind::kQueueStatus, .number = peer.id}, {&subject, 1},
                     {reinterpret_cast<const char*>(&status), sizeof status});
}

void Mailboxes::post_frames(unsigned shard, const Run& run, std::span<const Recipient> recipients) {
  ShardMessage message{.kind = ShardMessage::Kind::kFrames,
                       .dialect = run.dialect,
                       .is_batch = run.is_batch,
                       .handling = run.handling,
                       .frames = run.frames,
                       .latest_type = run.latest_type,
                       .number = static_cast<std::uint64_t>(run.sampled_at.time_since_epoch().count()),
                       .fan_out = run.fan_out,
                       .expires_at = run.expires_at};
  if (!run.is_shared()) return post(shard, message, recipients, run.bytes);
  message.block = run.block->share();
  message.block_offset = run.bytes.data() - run.block->data();
  message.content_bytes = run.bytes.size();
  post(shard, message, recipients);
}

bool Mailboxes::publish() {
  if (unpublished_.empty()) return false;
  for (const unsigned shard : unpublished_) {
    Outbox& outbox = outboxes_[shard];
    PerShard& other = context_.shared.shards[shard];
    other.mailboxes[context_.shard].push(std::exchange(outbox.newest, nullptr), outbox.oldest);
    other.doorbell.ring();
  }
  unpublished_.clear();
  return true;
}

bool Mailboxes::has_incoming() const {
  return std::any_of(mailboxes_.begin(), mailboxes_.end(), [](const auto& mailbox) { return !mailbox.empty(); });
}

void Mailboxes::finish(unsigned from, Block* chunk) {
  std::size_t& owed_bytes = outboxes_[from].owed_credit_bytes;
  owed_bytes += chunk->capacity;
  context_.pool.release(chunk);
  // Less than this cannot hold the sender, so it can wait for more.
  if (owed_bytes >= kCreditBytes / 4)
    post(from, {.kind = ShardMessage::Kind::kCredit, .number = std::exchange(owed_bytes, 0)});
}

}  // namespace mx::dataplane
