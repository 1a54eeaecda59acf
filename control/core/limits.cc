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

void Limits::relieve_memory() {
  if (!std::exchange(relieving_, true)) context_.shards.survey_all(std::bind_front(&Limits::shed, this));
}

void Limits::shed(Dispatcher::Reports reports) {
  relieving_ = false;
  const dataplane::Budget& memory = context_.fabric.memory;
  std::int64_t excess_bytes = memory.used_bytes() - memory.limit_bytes();
  if (excess_bytes <= 0) return context_.shards.tell_all(dataplane::MemoryRelieved{});

  std::vector<std::pair<std::uint64_t, Member*>> holders;
  for (const dataplane::ConnectionReport& report : reports) {
    Member* const member = context_.registry.find(report.connection);
    if (member != nullptr) holders.emplace_back(report.memory_bytes + member->memory_bytes(), member);
  }
  std::stable_sort(holders.begin(), holders.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  // Closing one that holds this little would not help: the rest is on its way between threads, and will be freed or
  // queued. A block that several share is freed only with the last, so the next round may find more to shed.
  const std::uint64_t worthwhile_bytes = memory.limit_bytes() / (4 * std::max<std::size_t>(holders.size(), 1));
  for (const auto& [bytes, member] : holders) {
    if (excess_bytes <= 0 || bytes <= worthwhile_bytes) break;
    log::error("--max-memory of {} bytes is reached: closing connection id={} from {}, which holds {} bytes",
               memory.limit_bytes(), member->peer.id, member->address(), bytes);
    context_.close(*member, dataplane::CloseReason::kMemoryLimit);
    excess_bytes -= static_cast<std::int64_t>(bytes);
  }
  if (excess_bytes <= 0) return relieve_memory();
  context_.scheduler.after(std::chrono::milliseconds(1), [this] { relieve_memory(); });
}

}  // namespace mx::control
