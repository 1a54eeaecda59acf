// The drain of both server classes. Any thread.
#include "multiplexer/backend/server.h"

#include "client/api/driver.h"

namespace multiplexer::backend {
namespace {

constexpr float kDrainCheckSeconds = 0.02F;

}  // namespace

Routing direct_only_routing() {
  Routing routing;
  routing.set_any(false);
  routing.set_all(false);
  return routing;
}

bool nothing_more_arrives(const Routing& routing) { return !routing.any() && !routing.all() && !routing.last_resort(); }

void Server::begin_drain(BasicClient& client, BasicClient::AcknowledgedCallback acknowledged) {
  if (drain_begun_.exchange(true)) return;
  drain_start_ = Clock::now();
  client.set_routing(drain_routing_, std::move(acknowledged));
  draining_ = true;
}

bool Server::drain_timed_out() const {
  return draining_ && Clock::now() >= core::after(drain_start_, core::duration_of(drain_seconds_));
}

bool Server::drain_confirmed(const BasicClient& client) const {
  return draining_ && nothing_more_arrives(drain_routing_) && client.routing_acknowledged();
}

bool Server::own_work_ended(const BasicClient& client) { return detail::Access::driver(client)->finish_own_work(); }

float Server::next_wait(float poll) const {
  return draining_ && core::duration_of(poll) > core::duration_of(kDrainCheckSeconds) ? kDrainCheckSeconds : poll;
}

}  // namespace multiplexer::backend
