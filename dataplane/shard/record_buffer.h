// Collects a turn's routing decisions as Records, for the control thread's recordings and taps. Shard thread.
#pragma once

#include <optional>
#include <string>

#include "dataplane/shard/context.h"

namespace mx::dataplane {

// When the control thread falls behind by SharedState::records, records are dropped and counted.
class RecordBuffer {
 public:
  struct Outcome {
    std::uint32_t from_peer_type = 0;
    std::uint64_t recipient = 0;
    std::uint32_t recipient_peer_type = 0;
    std::optional<DropReason> drop;
    bool reported = false;
  };

  explicit RecordBuffer(ShardContext& context) : context_(context) {}

  void configure(const SetRecording& setting, ChangeNumber change);
  bool on() const { return setting_.on; }
  void add(const proto::Envelope& message, const Outcome& outcome);

  void hand_over() {
    if (count_ > 0) send_to_control();
  }

 private:
  void send_to_control();

  ShardContext& context_;
  SetRecording setting_{false, 0};
  ChangeNumber change_ = 0;
  std::string records_;
  std::uint64_t count_ = 0;
  std::uint64_t timestamp_us_ = 0;
};

}  // namespace mx::dataplane
