// ThreadedClient's calls, put in the driver's terms. Any thread.
#include "multiplexer/threaded_client.h"

#include "client/api/threaded_driver.h"

namespace multiplexer {
namespace {

using core::Draft;
using core::duration_of;
using core::lane_of;
using core::Sending;
using detail::ThreadedDriver;

void send_as(ThreadedDriver& driver, Draft draft, Sending sending, SendCallback done) {
  driver.send(draft, sending, done ? std::make_shared<detail::Ticket>(std::move(done)) : nullptr);
}

void send_through(ThreadedDriver& driver, const Draft& draft, const LanePtr& lane, float timeout, SendCallback done) {
  if (lane != nullptr) detail::check_lane_open(*lane);
  send_as(driver, draft, {.timeout = duration_of(timeout), .lane = lane_of(lane), .may_batch = true}, std::move(done));
}

void send_copies(ThreadedDriver& driver, const Draft& draft, float timeout, SendCallback done) {
  send_as(driver, draft, {.timeout = duration_of(timeout), .all = true}, std::move(done));
}

unsigned int send_and_wait(ThreadedDriver& driver, Draft draft, const Sending& sending, float timeout) {
  return driver.send_and_wait(draft, sending, timeout).written;
}

}  // namespace

const IncomingMessage& ThreadedClient::Result::check() const& {
  if (outcome == REPLIED) return reply;
  if (outcome == TIMED_OUT) throw OperationTimedOut();
  if (outcome == FAILED) throw OperationFailed();
  if (outcome == SHUT_DOWN) throw NotConnected("the client was shut down");
  throw NotConnected();
}

IncomingMessage ThreadedClient::Result::check() && {
  std::as_const(*this).check();
  return std::move(reply);
}

ThreadedClient::ThreadedClient(std::uint32_t peer_type, MessageSink on_message, const ClientOptions& options)
    : BasicClient(ThreadedDriver::start(peer_type, options)) {
  driver().set_handler(&ThreadedDriver::Handlers::sink, std::move(on_message));
}

ThreadedDriver& ThreadedClient::driver() const { return static_cast<ThreadedDriver&>(*driver_); }

void ThreadedClient::set_view_handler(ViewHandler handler) {
  driver().set_handler(&ThreadedDriver::Handlers::views, std::move(handler));
}

void ThreadedClient::set_search_policy(SearchPolicy policy) {
  driver().set_handler(&ThreadedDriver::Handlers::search_policy, std::move(policy));
}

void ThreadedClient::confirm_after_on_message(bool enabled) { driver().confirm_after_sink(enabled); }
void ThreadedClient::pause_receiving() { driver().set_paused(true); }
void ThreadedClient::resume_receiving() { driver().set_paused(false); }

bool ThreadedClient::connect(const std::string& host, std::uint16_t port, float timeout) {
  return connect_all({{host, port}}, timeout) == 1;
}

std::size_t ThreadedClient::connect_all(const std::vector<core::HostAndPort>& addresses, float timeout) {
  return driver().connect(addresses, timeout);
}

ThreadedClient::Result ThreadedClient::query(const std::string& payload, std::uint32_t type, float timeout,
                                             LanePtr lane, ReceivedCallback received) {
  const Draft draft(MessageView{.type = type, .payload = payload});
  return driver().query_and_wait(draft, {duration_of(timeout), lane_of(lane)}, std::move(received));
}

ThreadedClient::Result ThreadedClient::query(const MultiplexerMessage& request, float timeout, LanePtr lane,
                                             ReceivedCallback received) {
  return driver().query_and_wait(Draft(request), {duration_of(timeout), lane_of(lane)}, std::move(received));
}

ThreadedClient::Result ThreadedClient::query(const MultiplexerMessage& request, const ConnectionWrapper& connection,
                                             float timeout, ReceivedCallback received) {
  return driver().query_and_wait(Draft(request), {duration_of(timeout), nullptr, &connection}, std::move(received));
}

void ThreadedClient::query(const std::string& payload, std::uint32_t type, Callback callback, float timeout,
                           LanePtr lane, ReceivedCallback received) {
  const Draft draft(MessageView{.type = type, .payload = payload});
  driver().query(draft, {duration_of(timeout), lane_of(lane)}, std::move(received), std::move(callback));
}

void ThreadedClient::query(const MultiplexerMessage& request, Callback callback, float timeout, LanePtr lane,
                           ReceivedCallback received) {
  driver().query(Draft(request), {duration_of(timeout), lane_of(lane)}, std::move(received), std::move(callback));
}

void ThreadedClient::query(const MultiplexerMessage& request, const ConnectionWrapper& connection, Callback callback,
                           float timeout, ReceivedCallback received) {
  driver().query(Draft(request), {duration_of(timeout), nullptr, &connection}, std::move(received),
                 std::move(callback));
}

ThreadedClient::Result ThreadedClient::query_at_most_once(const MultiplexerMessage& request, float timeout,
                                                          LanePtr lane) {
  return driver().query_and_wait(
      Draft(request), {.timeout = duration_of(timeout), .lane = lane_of(lane), .at_most_once = true}, nullptr);
}

void ThreadedClient::query_at_most_once(const MultiplexerMessage& request, Callback callback, float timeout,
                                        LanePtr lane) {
  driver().query(Draft(request), {.timeout = duration_of(timeout), .lane = lane_of(lane), .at_most_once = true},
                 nullptr, std::move(callback));
}

void ThreadedClient::send(const MultiplexerMessage& message) {
  if (core::is_bare(message, driver().instance_id())) {
    const std::string_view key = message.key();
    const core::BareEvent event{message.type(), message.message(), message.has_key() ? &key : nullptr,
                                core::kDefaultTimeout, message.id()};
    if (driver().send_bare(event) != 0) return;
  }
  Draft draft(message);
  Sending sending{.may_batch = true};
  driver().send(draft, sending, nullptr);
}

void ThreadedClient::send(const MultiplexerMessage& message, LanePtr lane, SendCallback done) {
  send_through(driver(), Draft(message), lane, DEFAULT_TIMEOUT, std::move(done));
}

void ThreadedClient::send(const MultiplexerMessage& message, const ConnectionWrapper& connection, SendCallback done) {
  send_as(driver(), Draft(message), {.preferred = &connection}, std::move(done));
}

void ThreadedClient::send_all(const MultiplexerMessage& message, SendCallback done) {
  send_copies(driver(), Draft(message), DEFAULT_TIMEOUT, std::move(done));
}

unsigned int ThreadedClient::send(const MultiplexerMessage& message, float timeout) {
  return send_and_wait(driver(), Draft(message), {}, timeout);
}

unsigned int ThreadedClient::send(const MultiplexerMessage& message, LanePtr lane, float timeout) {
  return send_and_wait(driver(), Draft(message), {.lane = lane_of(lane)}, timeout);
}

unsigned int ThreadedClient::send(const MultiplexerMessage& message, const ConnectionWrapper& connection,
                                  float timeout) {
  return send_and_wait(driver(), Draft(message), {.preferred = &connection}, timeout);
}

unsigned int ThreadedClient::send_all(const MultiplexerMessage& message, float timeout) {
  return send_and_wait(driver(), Draft(message), {.all = true}, timeout);
}

void ThreadedClient::send_serialized(const std::string& serialized, std::uint64_t id, std::uint32_t type, LanePtr lane,
                                     float timeout, SendCallback done) {
  send_through(driver(), Draft(serialized, id, type), lane, timeout, std::move(done));
}

void ThreadedClient::send_all_serialized(const std::string& serialized, std::uint64_t id, std::uint32_t type,
                                         float timeout, SendCallback done) {
  send_copies(driver(), Draft(serialized, id, type), timeout, std::move(done));
}

unsigned int ThreadedClient::send_serialized_and_wait(const std::string& serialized, std::uint64_t id,
                                                      std::uint32_t type, bool all, float timeout, LanePtr lane,
                                                      bool* not_connected) {
  Draft draft(serialized, id, type);
  const auto outcome = driver().send_and_wait(draft, {.lane = lane_of(lane), .all = all}, timeout);
  if (not_connected != nullptr) *not_connected = outcome.not_connected;
  return outcome.written;
}

void ThreadedClient::send_serialized_with_callback(const std::string& serialized, std::uint64_t id, std::uint32_t type,
                                                   bool all, float timeout, SendCallback done, LanePtr lane) {
  NotifyCallback notify;
  if (done) notify = [done = std::move(done)](unsigned int written, bool) { done(written); };
  send_serialized_and_notify(serialized, id, type, all, timeout, std::move(notify), std::move(lane));
}

void ThreadedClient::send_serialized_and_notify(const std::string& serialized, std::uint64_t id, std::uint32_t type,
                                                bool all, float timeout, NotifyCallback done, LanePtr lane) {
  Draft draft(serialized, id, type);
  driver().send_and_notify(draft, {.lane = lane_of(lane), .all = all}, timeout, std::move(done));
}

bool ThreadedClient::flush_all(float timeout) { return driver().flush_and_wait(timeout); }

void ThreadedClient::flush_all_with_callback(float timeout, FlushCallback done) {
  driver().flush(timeout, std::move(done));
}

void ThreadedClient::forget_finished_ids() { driver().look()->queries().forget_ended(); }

}  // namespace multiplexer
