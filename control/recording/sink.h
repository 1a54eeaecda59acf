// Somewhere that records go: a file or a tap. Control thread.
#pragma once

#include "control/core/context.h"

namespace mx::control {

using SharedBatch = std::shared_ptr<const dataplane::RecordBatch>;

// One that is too far behind drops what it is given, counts that, and marks the place with a gap.
class Sink {
 public:
  Sink(Context& context, std::uint32_t payload_limit) : payload_limit(payload_limit), context_(context) {}
  virtual ~Sink() = default;

  virtual void add_batch(const SharedBatch& batch) = 0;
  // The control thread's own Records, each behind its length.
  virtual void add_events(std::string_view records, std::uint64_t count) = 0;
  // Whether senders are to wait for it, so that it drops nothing.
  virtual bool holds_senders() const { return false; }

  void note_dropped(std::uint64_t count) {
    dropped_ += count;
    context_.status.change([&](Status& status) { status.dropped_records += count; });
  }
  void note_dropped_by_shard(std::uint64_t count) { dropped_ += count; }  // whose counter is in the metric
  std::uint64_t dropped() const { return dropped_; }
  std::size_t payload_limit_bytes() const { return payload_limit == 0 ? SIZE_MAX : payload_limit; }

  const std::uint32_t payload_limit;  // 0 keeps payloads whole
  // It gets what the shards recorded under the changes from the one and before the other.
  dataplane::ChangeNumber from_change = UINT64_MAX;
  dataplane::ChangeNumber until_change = UINT64_MAX;
  bool ending = false;

 protected:
  Context& context_;

 private:
  std::uint64_t dropped_ = 0;
};

}  // namespace mx::control
