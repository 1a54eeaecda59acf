// Letters between shards: one mailbox for each ordered pair, published once a turn. Shard thread.
#pragma once

#include <span>

#include "dataplane/shard/context.h"
#include "dataplane/shard/parcel.h"

namespace mx::dataplane {

struct Addressee {
  ConnectionHandle connection;
  PeerTypeIndex peer_type;  // for counting the loss if it has gone
};

// Followed by its addressees, then by the frames unless it carries a block.
struct Letter {
  enum class Kind : std::uint8_t {
    kFrames,
    kMarker,   // the sender has applied change `number`
    kCredit,   // the sender has emptied `number` bytes of the receiver's chunks
    kRoom,     // peer `number`, the addressee, now has `room`
    kDropped,  // `number` messages found the addressee full
  };

  Kind kind;
  Room room = Room::kFlowing;
  proto::Dialect dialect = proto::Dialect::kCurrent;
  bool is_batch = false;
  std::uint32_t addressee_count = 0;
  std::uint32_t frames = 0;
  std::uint32_t inline_bytes = 0;
  std::uint64_t number = 0;  // for frames: the time of sampling
  Block* block = nullptr;    // with a reference for the receiver

  std::span<const Addressee> addressees() const {
    return {reinterpret_cast<const Addressee*>(this + 1), addressee_count};
  }
  Parcel parcel() const;
  std::size_t size() const { return (sizeof(Letter) + addressees().size_bytes() + inline_bytes + 7) / 8 * 8; }
};

// A mailbox is never full and never drops. Instead, a sender that has more than kCreditBytes on the way holds the
// connections that add to it.
class Mail {
 public:
  static constexpr std::size_t kCreditBytes = 1 << 20;

  explicit Mail(ShardContext& context);
  ~Mail();

  void post(unsigned shard, Letter letter, std::span<const Addressee> addressees = {}, std::string_view bytes = {});
  void post_to_all_others(const Letter& letter, std::span<const Addressee> addressees = {});
  void post_frames(unsigned shard, const Parcel& parcel, std::span<const Addressee> addressees);
  bool over_credit(unsigned shard) const { return routes_[shard].in_flight_bytes > kCreditBytes; }

  // Hands over what was posted. Returns whether there was any.
  bool publish();

  bool has_incoming() const;

  // Calls `read(from, letter)` for each letter that has come. Returns whether there was any.
  template <typename Read>
  bool collect(Read read) {
    bool any = false;
    for (unsigned from = 0; from < mailboxes_.size(); ++from) {
      for (Block* chunk = mailboxes_[from].take_all(); chunk != nullptr; any = true) {
        for (const char* at = chunk->data(); at != chunk->end();) {
          const auto& letter = *reinterpret_cast<const Letter*>(at);
          at += letter.size();
          if (letter.kind == Letter::Kind::kCredit) routes_[from].in_flight_bytes -= letter.number;
          read(from, letter);
          if (letter.block != nullptr) finish(from, letter.block);
        }
        finish(from, std::exchange(chunk, chunk->next));
      }
    }
    return any;
  }

 private:
  struct Route {
    Block* newest = nullptr;  // unpublished chunks, linked back to `oldest`
    Block* oldest = nullptr;
    std::size_t in_flight_bytes = 0;
    std::size_t owed_credit_bytes = 0;
  };

  void finish(unsigned from, Block* block);

  ShardContext& context_;
  std::vector<HandOver<Block>>& mailboxes_;
  std::vector<Route> routes_;
  std::vector<unsigned> unpublished_;
};

}  // namespace mx::dataplane
