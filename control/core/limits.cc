#include "control/core/limits.h"

#include "control/log/log.h"

namespace mx::control {

Limits::Limits(Context& context) : context_(context) {
  context.scheduler.every(std::chrono::seconds(1), [this] {
    make_room_for_descriptors();
    if (closed_for_room_ == 0) return;
    log::warning("closed {} connections that had sent no welcome: --max-connections or the descriptor limit is reached",
                 std::exchange(closed_for_room_, 0));
  });
}

// The newcomer is among the unwelcomed, so there is always one.
void Limits::check_connections() {
  if (context_.registry.staying_connections() <= context_.policy.max_connections) return;
  context_.close(*context_.registry.oldest_unwelcomed(), dataplane::CloseReason::kConnectionLimit);
  ++closed_for_room_;
}

// Newcomers wait in the listener's backlog meanwhile. Only those make way that have had time to send their welcome.
void Limits::make_room_for_descriptors() {
  constexpr Duration kTimeForWelcome = std::chrono::seconds(1);
  while (context_.registry.staying_connections() > context_.policy.crowded_from_connections) {
    Member* const oldest = context_.registry.oldest_unwelcomed();
    if (oldest == nullptr || context_.now() - oldest->opened_at < kTimeForWelcome) return;
    context_.close(*oldest, dataplane::CloseReason::kConnectionLimit);
    ++closed_for_room_;
  }
}

void Limits::close_slow_filter(ConnectionHandle connection) {
  Member* const member = context_.registry.find(connection);
  if (member == nullptr || member->ending) return;
  log::error("closing connection id={}: its key patterns are too slow to match; start each with literal text",
             member->peer.id);
  context_.close(*member, dataplane::CloseReason::kSlowFilter);
}

void Limits::relieve_memory() {
  if (!std::exchange(relieving_, true)) context_.shards.survey_all(std::bind_front(&Limits::shed, this));
}

void Limits::shed(Dispatcher::Reports reports) {
  relieving_ = false;
  const dataplane::Budget& memory = context_.shared.memory;
  std::int64_t excess_bytes = memory.used_bytes() - memory.limit_bytes();
  if (excess_bytes <= 0) return context_.shards.tell_all(dataplane::MemoryRelieved{});

  std::vector<std::pair<std::int64_t, Member*>> holders;
  std::int64_t held_bytes = 0;
  for (const dataplane::ConnectionReport& report : reports) {
    Member* const member = context_.registry.find(report.connection);
    if (member != nullptr)
      held_bytes += holders.emplace_back(report.memory_bytes + member->memory_bytes(), member).first;
  }
  // While the connections hold less than half, the excess is on its way between threads and closing one would hit a
  // bystander. The senders go on after a moment: what they add is then freed, or shows as somebody's.
  excess_bytes = std::min(excess_bytes, held_bytes - memory.limit_bytes() / 2);
  if (excess_bytes <= 0) {
    return context_.scheduler.after(std::chrono::milliseconds(1),
                                    [this] { context_.shards.tell_all(dataplane::MemoryRelieved{}); });
  }
  std::stable_sort(holders.begin(), holders.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  for (const auto& [bytes, member] : holders) {
    log::error("--max-memory of {} bytes is reached: closing connection id={} from {}, which holds {} bytes",
               memory.limit_bytes(), member->peer.id, member->address(), bytes);
    context_.close(*member, dataplane::CloseReason::kMemoryLimit);
    if ((excess_bytes -= bytes) <= 0) break;
  }
  relieve_memory();  // a block that several share is freed only with the last, so there may be more to shed
}

}  // namespace mx::control
