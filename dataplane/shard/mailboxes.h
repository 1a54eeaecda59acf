// Messages between shards: one mailbox for each ordered pair, published once a turn. Shard thread.
#pragma once

#include <span>

#include "dataplane/queue/run.h"
#include "dataplane/shard/context.h"

namespace mx::dataplane {

struct Recipient {
  ConnectionHandle connection;
  PeerTypeIndex peer_type;  // for counting the loss if it has gone
};

// Followed by its recipients, then by the frames unless it carries a block.
struct ShardMessage {
  enum class Kind : std::uint8_t {
    kFrames,
    kMarker,       // the sender has applied change `number`
    kCredit,       // the sender has emptied `number` bytes of the receiver's chunks
    kQueueStatus,  // of peer `number`, the recipient; it follows in place of frames
    kDropped,      // messages found the recipient full: `number` has their type above their count
    kCall,         // for the snapshots that have ended: answer behind the frames that were posted so far
    kAnswer,       // to call `number`
  };

  Kind kind;
  proto::Dialect dialect = proto::Dialect::kCurrent;
  bool is_batch = false;
  Handling handling;
  std::uint32_t recipient_count = 0;
  std::uint32_t frames = 0;
  std::uint32_t content_bytes = 0;
  std::uint32_t block_offset = 0;
  std::uint32_t latest_type = 0;
  std::uint64_t number = 0;  // for frames: the time of sampling
  Block* block = nullptr;    // with a reference for the receiver
  FanOut* fan_out = nullptr;
  Instant expires_at = kNeverExpires;

  std::span<const Recipient> recipients() const {
    return {reinterpret_cast<const Recipient*>(this + 1), recipient_count};
  }
  std::string_view content() const;
  Run run() const;
  QueueStatus queue_status() const;
  std::size_t size() const {
    return (sizeof(ShardMessage) + recipients().size_bytes() + (block == nullptr ? content_bytes : 0) + 7) / 8 * 8;
  }
  // Beyond its place in a chunk: a block, or some of the copies that a wide fan-out will make. To charge them all would
  // hold the sender for every few messages.
  std::size_t further_credit_bytes() const {
    constexpr std::uint32_t kCopiesPerCharge = 16;
    return std::size_t{content_bytes} * (block != nullptr ? 1 : recipient_count / kCopiesPerCharge);
  }
};

// A mailbox is never full and never drops. Instead, a sender that has more than kCreditBytes on the way holds the
// connections that add to it.
class Mailboxes {
 public:
  static constexpr std::size_t kCreditBytes = 1 << 20;

  explicit Mailboxes(ShardContext& context);
  ~Mailboxes();

  void post(unsigned shard, ShardMessage message, std::span<const Recipient> recipients = {},
            std::string_view bytes = {});
  void post_to_all_others(const ShardMessage& message, std::span<const Recipient> recipients = {},
                          std::string_view bytes = {});
  void post_queue_status(const Peer& peer, const QueueStatus& status);
  void post_frames(unsigned shard, const Run& run, std::span<const Recipient> recipients);
  bool over_credit(unsigned shard) const { return outboxes_[shard].in_flight_bytes > kCreditBytes; }

  // Hands over what was posted. Returns whether there was any.
  bool publish();

  bool has_incoming() const;

  // Calls `read(from, message)` for each message that has come. Returns whether there was any.
  template <typename Read>
  bool collect(Read read) {
    bool any = false;
    for (unsigned from = 0; from < mailboxes_.size(); ++from) {
      for (Block* chunk = mailboxes_[from].take_all(); chunk != nullptr; any = true) {
        for (const char* at = chunk->data(); at != chunk->end();) {
          const auto& message = *reinterpret_cast<const ShardMessage*>(at);
          at += message.size();
          if (message.kind == ShardMessage::Kind::kCredit) outboxes_[from].in_flight_bytes -= message.number;
          read(from, message);
          if (message.block != nullptr) context_.pool.release(message.block);
          outboxes_[from].owed_credit_bytes += message.further_credit_bytes();
        }
        finish(from, std::exchange(chunk, chunk->next));
      }
    }
    return any;
  }

 private:
  struct Outbox {
    Block* newest = nullptr;  // unpublished chunks, linked back to `oldest`
    Block* oldest = nullptr;
    std::size_t in_flight_bytes = 0;
    std::size_t owed_credit_bytes = 0;
  };

  void finish(unsigned from, Block* chunk);

  ShardContext& context_;
  std::vector<MpscList<Block>>& mailboxes_;
  std::vector<Outbox> outboxes_;
  std::vector<unsigned> unpublished_;
};

}  // namespace mx::dataplane
