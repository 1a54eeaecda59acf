// SyncClient's calls, put in the driver's terms. The thread that owns the client.
#include "multiplexer/client.h"

#include "client/api/sync_driver.h"

namespace multiplexer {
namespace {

using core::Draft;
using core::duration_of;
using core::lane_of;
using core::Sending;
using detail::SyncDriver;
using detail::Ticket;

Draft draft_of(const MultiplexerMessage& message) { return Draft(message); }

Draft draft_of(const Client::RawMessagePtr& message) {
  if (message == nullptr) throw std::invalid_argument("the frame to send is null");
  return {message->get_message(), message->id(), message->type()};
}

ScheduledMessageTracker queue_one(SyncDriver& driver, Draft draft, float timeout, const LanePtr& lane,
                                  SendCallback done) {
  return ScheduledMessageTracker(driver.queue(
      draft, {.timeout = duration_of(timeout), .lane = lane_of(lane), .may_batch = true}, std::move(done)));
}

ScheduledMessageTracker queue_copies(SyncDriver& driver, Draft draft, float timeout, SendCallback done) {
  return ScheduledMessageTracker(driver.queue(draft, {.timeout = duration_of(timeout), .all = true}, std::move(done)));
}

ScheduledMessageTracker schedule(SyncDriver& driver, Draft draft, const ConnectionWrapper* connection, float timeout) {
  Sending sending{.timeout = duration_of(timeout), .preferred = connection};
  return ScheduledMessageTracker(connection != nullptr ? driver.schedule_when_connected(draft, sending)
                                                       : driver.schedule(draft, sending));
}

unsigned int schedule_copies(SyncDriver& driver, Draft draft, float timeout, std::vector<ConnectionWrapper>* used) {
  std::vector<ConnectionWrapper> taken;
  driver.schedule(draft, {.timeout = duration_of(timeout), .used = &taken, .all = true});
  if (used != nullptr) *used = taken;
  return static_cast<unsigned int>(taken.size());
}

detail::Arrival receive_or_throw(SyncDriver& driver, float timeout, bool end_on_acknowledgement) {
  std::optional<detail::Arrival> arrival = driver.receive(timeout, end_on_acknowledgement);
  if (!arrival) throw OperationTimedOut();
  return std::move(*arrival);
}

}  // namespace

bool ScheduledMessageTracker::in_queue() const { return ticket_ != nullptr && ticket_->state == Ticket::kPending; }
bool ScheduledMessageTracker::is_sent() const { return ticket_ != nullptr && ticket_->state == Ticket::kWritten; }
bool ScheduledMessageTracker::is_lost() const { return ticket_ == nullptr || ticket_->state == Ticket::kLost; }

Client::Burst::Burst(Client& client) : driver_(client.driver()) { driver_->begin_burst(); }
Client::Burst::~Burst() { driver_->end_burst(); }

Client::Client(std::uint32_t peer_type, const ClientOptions& options)
    : BasicClient(std::make_shared<SyncDriver>(peer_type, options)) {}

Client::Client(asio::io_context& service, std::uint32_t peer_type, const ClientOptions& options)
    : Client(std::shared_ptr<asio::io_context>(std::shared_ptr<void>(), &service), peer_type, options) {}

Client::Client(std::shared_ptr<asio::io_context> service, std::uint32_t peer_type, const ClientOptions& options)
    : Client(peer_type, options) {
  driver()->share_service(std::move(service));
}

// A copy, since a callback may destroy the client in the middle of a call.
std::shared_ptr<SyncDriver> Client::driver() const { return SyncDriver::of(*this); }

void Client::bind_to_current_thread() { driver()->bind_to_current_thread(); }

ConnectionWrapper Client::connect(const std::string& host, std::uint16_t port, float timeout) {
  const auto kept = driver();
  ConnectionWrapper attempt = kept->connect({host, port});
  kept->wait_for_connection(attempt, timeout);
  const core::Connection* const live = detail::Access::live(attempt);  // never for a followed name
  return live != nullptr ? live->wrapper() : attempt;
}

ConnectionWrapper Client::connect(const TcpEndpoint& endpoint, float timeout) {
  const auto [host, port] = detail::target_of(endpoint);
  return connect(host, port, timeout);
}

ConnectionWrapper Client::async_connect(const std::string& host, std::uint16_t port) {
  return driver()->connect({host, port});
}

ConnectionWrapper Client::async_connect(const TcpEndpoint& endpoint) {
  return driver()->connect(detail::target_of(endpoint));
}

bool Client::wait_for_connection(const ConnectionWrapper& connection, float timeout) {
  return driver()->wait_for_connection(connection, timeout);
}

IncomingMessage Client::query(const std::string& payload, std::uint32_t type, float timeout, LanePtr lane,
                              ReceivedCallback received) {
  const Draft draft(MessageView{.type = type, .payload = payload});
  return driver()->query(draft, {duration_of(timeout), lane_of(lane)}, std::move(received));
}

IncomingMessage Client::query(const MultiplexerMessage& request, float timeout, LanePtr lane,
                              ReceivedCallback received) {
  return driver()->query(Draft(request), {duration_of(timeout), lane_of(lane)}, std::move(received));
}

IncomingMessage Client::query(const MultiplexerMessage& request, const ConnectionWrapper& connection, float timeout,
                              ReceivedCallback received) {
  return driver()->query(Draft(request), {duration_of(timeout), nullptr, &connection}, std::move(received));
}

IncomingMessage Client::query_at_most_once(const MultiplexerMessage& request, float timeout, LanePtr lane) {
  return driver()->query(Draft(request), {.timeout = duration_of(timeout), .lane = lane_of(lane), .at_most_once = true},
                         nullptr);
}

unsigned int Client::last_query_attempts() const { return driver()->last_query_attempts(); }

ScheduledMessageTracker Client::queue(const MultiplexerMessage& message, float timeout, LanePtr lane,
                                      SendCallback done) {
  return queue_one(*driver(), draft_of(message), timeout, lane, std::move(done));
}

ScheduledMessageTracker Client::queue(const RawMessagePtr& message, float timeout, LanePtr lane, SendCallback done) {
  return queue_one(*driver(), draft_of(message), timeout, lane, std::move(done));
}

ScheduledMessageTracker Client::queue_all(const MultiplexerMessage& message, float timeout, SendCallback done) {
  return queue_copies(*driver(), draft_of(message), timeout, std::move(done));
}

ScheduledMessageTracker Client::queue_all(const RawMessagePtr& message, float timeout, SendCallback done) {
  return queue_copies(*driver(), draft_of(message), timeout, std::move(done));
}

ConnectionWrapper Client::send(const MultiplexerMessage& message, float timeout, LanePtr lane) {
  Draft draft(message);
  return driver()->send_and_wait(draft, {.lane = lane_of(lane)}, timeout);
}

ConnectionWrapper Client::send(const MultiplexerMessage& message, const ConnectionWrapper& connection, float timeout) {
  Draft draft(message);
  return driver()->send_and_wait(draft, {.preferred = &connection}, timeout);
}

ScheduledMessageTracker Client::schedule_one(const MultiplexerMessage& message, float timeout) {
  return schedule(*driver(), draft_of(message), nullptr, timeout);
}

ScheduledMessageTracker Client::schedule_one(const RawMessagePtr& message, float timeout) {
  return schedule(*driver(), draft_of(message), nullptr, timeout);
}

ScheduledMessageTracker Client::schedule_one(const MultiplexerMessage& message, const ConnectionWrapper& connection,
                                             float timeout) {
  return schedule(*driver(), draft_of(message), &connection, timeout);
}

ScheduledMessageTracker Client::schedule_one(const RawMessagePtr& message, const ConnectionWrapper& connection,
                                             float timeout) {
  return schedule(*driver(), draft_of(message), &connection, timeout);
}

unsigned int Client::schedule_all(const MultiplexerMessage& message, float timeout,
                                  std::vector<ConnectionWrapper>* used) {
  return schedule_copies(*driver(), draft_of(message), timeout, used);
}

unsigned int Client::schedule_all(const RawMessagePtr& message, float timeout, std::vector<ConnectionWrapper>* used) {
  return schedule_copies(*driver(), draft_of(message), timeout, used);
}

void Client::flush(const ScheduledMessageTracker& tracker, float timeout) {
  driver()->flush(timeout, [&] { return !tracker.in_queue(); });
}

bool Client::flush_all(float timeout) { return driver()->flush_all(timeout); }

std::pair<std::shared_ptr<MultiplexerMessage>, ConnectionWrapper> Client::receive_message(float timeout,
                                                                                          bool end_on_acknowledgement) {
  const detail::Arrival arrival = receive_or_throw(*driver(), timeout, end_on_acknowledgement);
  auto message = std::make_shared<MultiplexerMessage>();
  detail::fill_message(*message, arrival.view);
  return {std::move(message), *arrival.view.connection};
}

IncomingMessage Client::receive_raw_message(float timeout, bool end_on_acknowledgement) {
  IncomingMessage incoming;
  detail::fill_incoming(incoming, receive_or_throw(*driver(), timeout, end_on_acknowledgement).view);
  return incoming;
}

std::size_t Client::receive_views(const ViewHandler& handler, float timeout) {
  const auto kept = driver();
  std::optional<detail::Arrival> arrival = kept->receive(timeout, false);
  // Counted first: the handler's own sends may read more, without end.
  const std::size_t most = 1 + kept->look()->backlog().size();
  std::size_t count = 0;
  for (; arrival; arrival = ++count < most ? kept->take_unread() : std::nullopt) handler(arrival->view);
  return count;
}

bool Client::has_incoming_messages() const { return !driver_->look()->backlog().empty(); }

void Client::refuse_unread() { detail::Driver::Locked(*driver_)->refuse_backlog(); }

}  // namespace multiplexer
