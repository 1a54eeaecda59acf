// The broker's side of one peer's pair of rings. Shard thread.
#pragma once

#include "proto/ring_memory.h"

namespace mx::dataplane {

class PeerRings {
  const proto::MappedRings memory_;
  const std::shared_ptr<void> credit_;

 public:
  PeerRings(proto::MappedRings memory, std::shared_ptr<void> credit)
      : memory_(std::move(memory)), credit_(std::move(credit)) {}

  // Both ways together.
  std::uint64_t moved_bytes() const { return input.position() + output.position(); }
  bool has_pages_to_give_up() const { return moved_bytes() - moved_when_trimmed_ >= kKeptBytes; }
  // Returns the pages that hold nothing unread to the system. They come back as they are written. Returns whether the
  // peer may have been kept from writing meanwhile, and must be woken.
  bool give_up_pages();

  proto::RingReader input{memory_->to_broker, memory_->to_broker_data};
  proto::RingWriter output{memory_->to_peer, memory_->to_peer_data};

 private:
  static constexpr std::size_t kKeptBytes = 16 * 1024;

  std::uint64_t moved_when_trimmed_ = 0;
};

}  // namespace mx::dataplane
