#include "control/core/hold_log.h"

#include "control/log/log.h"

namespace mx::control {

using dataplane::ShardCounters;

HoldLog::HoldLog(Context& context) : context_(context) {
  context.scheduler.every(std::chrono::milliseconds(500), [this] { look(); });
}

void HoldLog::look() {
  const std::uint64_t waited_ns = context_.shards.total(&ShardCounters::wait_for_room_ns);
  const bool has_news =
      std::exchange(waited_ns_, waited_ns) != waited_ns || context_.shards.total(&ShardCounters::held_senders) > 0;
  if (has_news && !std::exchange(is_surveying_, true))
    context_.shards.survey_holds(std::bind_front(&HoldLog::log_holders, this));
}

void HoldLog::log_holders(const Dispatcher::Reports& reports) {
  constexpr Duration kWorthALine = std::chrono::milliseconds(250);
  constexpr Duration kLineInterval = std::chrono::seconds(10);  // for each peer
  int lines_left = 10;
  is_surveying_ = false;
  for (const auto& [connection_key, holds] : reports.holds) {
    Member* const reader = context_.registry.find(connection_key);
    if (reader == nullptr || holds.time - reader->logged_held_time < kWorthALine ||
        context_.now() < reader->next_hold_line)
      continue;
    reader->next_hold_line = context_.now() + kLineInterval;
    log::warning(
        "connection id={} type={} ({}) from {} reads too slowly and holds senders back: {} now, {:.1f} s so far",
        reader->peer.id, reader->credentials.peer_type, context_.type_of(*reader).name, reader->address(),
        holds.senders, dataplane::to_seconds(reader->logged_held_time = holds.time));
    if (--lines_left == 0) return;
  }
}

}  // namespace mx::control
