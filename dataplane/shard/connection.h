// One connection's state, grouped by the part of the shard that writes it. Shard thread.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "dataplane/queue/input_backlog.h"
#include "dataplane/queue/output_queue.h"
#include "dataplane/routing/key_lookup.h"

namespace mx::dataplane {

// A set of small numbers, in one pointer while it is empty.
class TypeSet {
 public:
  bool contains(TypeIndex type) const { return type < bound() && (words_[1 + type / 64] >> type % 64 & 1) != 0; }
  void insert(TypeIndex type) {
    if (type >= bound()) {
      auto larger = std::make_unique<std::uint64_t[]>(2 + type / 64);
      if (words_ != nullptr) std::copy_n(words_.get(), 1 + bound() / 64, larger.get());
      larger[0] = (std::uint64_t{type} / 64 + 1) * 64;
      words_ = std::move(larger);
    }
    words_[1 + type / 64] |= std::uint64_t{1} << type % 64;
  }
  TypeIndex bound() const { return words_ != nullptr ? words_[0] : 0; }

 private:
  std::unique_ptr<std::uint64_t[]> words_;  // the bound, then the bits
};

// The messages that a peer has missed since it was last told.
struct UntoldLosses {
  std::uint64_t found_full = 0;
  std::uint64_t expired = 0;
  std::uint64_t since_us = 0;
  std::uint64_t until_us = 0;
  std::vector<std::uint32_t> types;  // one over the limit stands for any
};

struct Connection {
  enum class State : std::uint8_t {
    kClosed,
    kUnwelcomed,
    kAdmitting,  // its welcome is with the control thread or in its fence: output and further input are held
    kOpen,
    kRetired,  // it takes no more output, but is still read
  };

  // Connections.
  ConnectionHandle handle;
  State state = State::kClosed;
  bool runnable = false;
  bool understands_leaving = false;
  bool wants_loss_notices = false;
  bool wants_freshness = false;
  bool uses_rings = false;
  bool returns = false;            // it has tried this broker's address before
  std::uint16_t heartbeat_ms = 0;  // 0 when it did not ask
  std::uint32_t holds = 0;         // its input is routed only while this is 0
  PeerTypeIndex peer_type = kNoPeerType;
  std::uint32_t gauged_input_bytes = 0;
  Instant last_held;
  std::uint64_t peer_id = 0;
  Peer* peer = nullptr;  // from AddPeer until it retires

  // Reader.
  proto::Dialect dialect = proto::Dialect::kCurrent;
  bool reading_stopped = false;
  bool input_ended = false;
  bool input_failed = false;
  bool heard_since_heartbeat = false;
  std::uint32_t largest_frame_bytes = 0;  // of those that it finished over several reads
  Instant last_heard;
  Block* partial_frame = nullptr;
  InputBacklog backlog;
  std::unique_ptr<PendingKey> pending_key;  // of its next message
  TypeSet sent_types;
  TypeSet told_go_to_one;  // so that its confirmed batches of these get no RECIPIENTS
  std::uint64_t received_messages = 0;
  std::uint64_t received_bytes = 0;

  // Writer.
  OutputQueue output;
  bool dirty = false;
  bool blocked = false;
  bool retry_send = false;
  bool output_ended = false;
  // Offered to the transport and not taken; or, once its output has ended, taken and not acknowledged.
  std::uint32_t outstanding_bytes = 0;
  Instant last_written;
  Instant last_progress;  // it took something, said that it is consuming, or began to be waited for
  Instant sampled_at;
  std::uint64_t sample_ends_at_byte = 0;
  std::uint64_t sent_messages = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t dropped_messages = 0;
  std::unique_ptr<UntoldLosses> untold_losses;
  std::uint64_t unmarked_records = 0;  // that it lost as a tap
  // The queue's size as last added to the gauges, which is at the last flush that left anything in it.
  std::uint64_t gauged_frames = 0;
  std::uint64_t gauged_bytes = 0;

  bool is_held() const { return holds > 0 || !backlog.empty(); }
  bool is_backed_up() const { return blocked || output.is_paused(); }
  bool takes_output() const { return state == State::kOpen || state == State::kAdmitting; }
};

}  // namespace mx::dataplane
