// Somewhere that records go: a file or a tap. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

class Sink {
 public:
  Sink(Context& context, std::uint32_t payload_limit) : payload_limit(payload_limit), context_(context) {}
  virtual ~Sink() = default;

  // Takes length-prefixed Records, or drops and counts them when it is too far behind.
  virtual void add(std::string_view records, std::uint64_t count) = 0;

  void note_dropped(std::uint64_t count) {
    dropped_here_ += count;
    context_.status.change([&](Status& status) { status.dropped_records += count; });
  }
  // With those that the shards could not hand over.
  std::uint64_t dropped() const { return dropped_here_ + dropped_by_shards() - dropped_by_shards_before_; }
  std::size_t payload_limit_bytes() const { return payload_limit == 0 ? SIZE_MAX : payload_limit; }

  const std::uint32_t payload_limit;  // 0 keeps payloads whole
  // It gets what the shards recorded under the changes from the one and before the other.
  dataplane::ChangeNumber from_change = UINT64_MAX;
  dataplane::ChangeNumber until_change = UINT64_MAX;
  bool ending = false;

 protected:
  Context& context_;

 private:
  std::uint64_t dropped_by_shards() const {
    return context_.shards.total(&dataplane::ShardCounters::recording_dropped);
  }

  std::uint64_t dropped_here_ = 0;
  const std::uint64_t dropped_by_shards_before_ = dropped_by_shards();
};

}  // namespace mx::control
