#include "control/core/limits.h"

#include "control/core/memory_limit.h"
#include "control/log/log.h"

namespace mx::control {

Limits::Limits(Context& context)
    : context_(context),
      max_connections_(
          std::min(context.policy.max_connections, MemoryLimit::most_connections(context.shared.settings))),
      last_look_(context.now()) {
  context.scheduler.every(std::chrono::seconds(1), [this] {
    // After a pause of our own, welcomes may lie unread.
    const Instant previous_look = std::exchange(last_look_, context_.now());
    if (last_look_ - previous_look < std::chrono::milliseconds(1200)) make_room_for_descriptors();
    if (closed_for_room_ == 0) return;
    log::warning(
        "closed {} connections that had sent no welcome: the most that --max-connections, --max-memory or the "
        "descriptor limit allows are open",
        std::exchange(closed_for_room_, 0));
  });
}

// The newcomer is among the unwelcomed, so there is always one.
void Limits::check_connections() {
  if (context_.registry.staying_connections() <= max_connections_) return;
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

}  // namespace mx::control
