// The handles on a connection. Any thread.
#include "multiplexer/connection.h"

#include "client/core/handles.h"
#include "lib/fork.h"
#include "multiplexer/errors.h"

namespace multiplexer {

using detail::ConnectionState;

ConnectionWrapper::operator bool() const { return state_ != nullptr && state_->status != ConnectionState::kOver; }

bool ConnectionWrapper::connected() const { return state_ != nullptr && state_->status == ConnectionState::kLive; }

bool ConnectionWrapper::speaking() const { return connected() && state_->speaking; }

const core::HostAndPort& ConnectionWrapper::target() const {
  static const core::HostAndPort none;
  return state_ != nullptr ? state_->target : none;
}

std::uint64_t ConnectionWrapper::multiplexer_id() const {
  return state_ != nullptr ? state_->multiplexer_id.load() : 0;
}

Lane::Lane(bool pinned) : Lane(ConnectionWrapper(), pinned) {}

Lane::Lane(ConnectionWrapper connection, bool pinned)
    : pinned_(pinned),
      fork_generation_(detail::Access::state(connection) != nullptr ? detail::Access::state(connection)->fork_generation
                                                                    : mx::fork_generation()),
      connection_(std::move(connection)) {}

void Lane::check_process() const {
  if (fork_generation_ != mx::fork_generation()) throw UsedAfterFork();
}

ConnectionWrapper Lane::connection() const {
  check_process();
  const std::lock_guard lock(mutex_);
  return connection_;
}

bool Lane::holds_connection() const { return detail::Access::state(connection()) != nullptr; }

bool Lane::connected() const { return connection().connected(); }

bool Lane::closed() const {
  if (!pinned()) return false;
  const ConnectionWrapper held = connection();
  const ConnectionState* state = detail::Access::state(held);
  return state != nullptr && (!held || state->left);
}

bool Lane::pinned() const {
  check_process();
  return pinned_;
}

}  // namespace multiplexer
