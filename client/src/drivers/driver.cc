// What the two drivers do alike.
#include "client/src/drivers/driver.h"

#include <stdexcept>

#include "proto/reserved.h"

namespace multiplexer::detail {

Driver::Driver(std::uint32_t peer_type, const ClientOptions& options)
    : engine_(peer_type, options), busy_poll_(duration_of(options.busy_poll)) {}

void Driver::check_open() const {
  if (stopping_) throw NotConnected("the client was shut down");
}

void Driver::check_own(const Lane* lane, const ConnectionWrapper* connection) const {
  const auto check = [this](const ConnectionWrapper& wrapper) {
    const ConnectionState* state = Access::state(wrapper);
    if (state == nullptr) return;
    if (state->fork_generation != mx::fork_generation()) {
      throw UsedAfterFork();
    }
    if (state->client_id != instance_id()) throw std::invalid_argument("the lane or connection is another client's");
  };
  if (lane != nullptr) check(lane->connection());
  if (connection != nullptr) check(*connection);
}

void Driver::confirm(std::uint64_t producer, std::uint64_t number, Confirmed outcome) {
  Visit(*this, Pace::kShared, Visit::kRoughClock)->confirmer.owe(producer, number, outcome);
}

bool Driver::answer_probe(const MessageView& message, const std::function<bool()>* policy) {
  using mx::proto::message_type::kPing;
  if (message.type != kPing && message.type != mx::proto::message_type::kSearch) return false;
  bool answers = message.type == kPing && message.references == 0;
  if (message.type != kPing && policy != nullptr)
    call_guarded(lines(), "the search policy", [&] { answers = (*policy)(); });
  if (answers && message.sender != 0) Visit(*this, Pace::kShared)->send_own(answer_to(message, message.payload, kPing));
  return true;
}

void Driver::shutdown(float timeout) {
  if (orphaned()) return engine_.poller.descriptors().close_all();
  const auto alive = shared_from_this();  // a callback may destroy the client meanwhile
  stop(duration_of(timeout));
}

void Driver::abandon() noexcept {
  if (orphaned()) {
    // Never freed: the parent's threads may have been changing it, and its destructors would act on their sockets.
    new std::shared_ptr<Driver>(shared_from_this());
  } else {
    note_abandoned();
  }
  call_guarded(lines(), "a handler of the shared io_context", [this] { shutdown(CLOSE_FLUSH_SECONDS); });
}

TicketPtr ticket_for(SendCallback done) {
  if (!done) return nullptr;
  auto ticket = std::make_shared<Ticket>();
  ticket->done = std::move(done);
  return ticket;
}

Duration with_room_grace(float timeout) {
  const Duration wait = duration_of(timeout);
  return wait == kForever ? kForever : wait + duration_of(ROOM_GRACE_SECONDS);
}

}  // namespace multiplexer::detail
