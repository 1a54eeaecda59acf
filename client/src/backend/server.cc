// The drain of both server classes. Any thread.
#include "multiplexer/backend/server.h"

#include "client/src/engine/clock.h"

namespace multiplexer::backend {

Routing direct_only_routing() {
  Routing routing;
  routing.set_any(false);
  routing.set_all(false);
  return routing;
}

void Server::begin_drain(BasicClient& client, std::function<void()> acknowledged) {
  if (drain_begun_.exchange(true)) return;
  drain_start_ = Clock::now();
  client.set_routing(drain_routing_, std::move(acknowledged));
  draining_ = true;
}

bool Server::drain_timed_out() const {
  return draining_ && Clock::now() >= detail::after(drain_start_, detail::duration_of(drain_seconds_));
}

bool Server::drain_confirmed(const BasicClient& client) const {
  return draining_ && !drain_routing_.any() && !drain_routing_.all() && !drain_routing_.last_resort() &&
         client.routing_acknowledged() && client.held_for_a_connection() == 0;
}

float Server::next_wait(float poll) const {
  if (!draining_) return poll;
  const detail::Time end = detail::after(drain_start_, detail::duration_of(drain_seconds_));
  const detail::Duration left = end - Clock::now();
  if (end == detail::kNever || left <= detail::Duration::zero() || left >= detail::duration_of(poll)) return poll;
  return std::chrono::duration<float>(left).count();
}

}  // namespace multiplexer::backend
