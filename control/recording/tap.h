// Sends records to a peer as RECORDING_RECORD messages. Control thread.
#pragma once

#include "control/recording/sink.h"

namespace mx::control {

class Tap final : public Sink {
 public:
  Tap(Context& context, const Member& member, std::uint32_t payload_limit)
      : Sink(context, payload_limit), connection(member.connection), peer_id_(member.peer.id) {}

  void add_batch(const SharedBatch& batch) override;
  void add_events(std::string_view records, std::uint64_t count) override;

  // The next record that gets through has its gap ahead of it. This is for when none may come.
  enum class Marking : std::uint8_t { kIfThereIsRoom, kAtOnce };
  void mark_gap(Marking marking);

  const ConnectionHandle connection;

 private:
  void add_record(std::string_view record);
  void drop(std::uint64_t count);
  void offer(bool is_last = false);

  const std::uint64_t peer_id_;
  // For the next offer. The shard drops records too, so it writes the gaps.
  std::uint64_t lost_before_ = 0;
  std::string frames_;
};

}  // namespace mx::control
