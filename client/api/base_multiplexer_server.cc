// The loop and the replies of a backend on one thread.
#include "multiplexer/backend/base_multiplexer_server.h"

#include <set>
#include <stdexcept>

#include "client/api/handler_reports.h"
#include "client/api/sync_driver.h"
#include "proto/reserved.h"
#include "proto/text.h"

namespace multiplexer::backend {
namespace {

using detail::SyncDriver;

std::string_view text_argument(const Kwargs& arguments, const std::string& key) {
  const auto* pointer = arguments.find<const std::string*>(key);
  if (pointer == nullptr) return arguments.get<std::string>(key);
  if (*pointer == nullptr) throw std::invalid_argument("the argument \"" + key + "\" is null");
  return **pointer;
}

void check_argument_names(const Kwargs& arguments, bool whole_message) {
  static const std::set<std::string> kFields = {"type", "to", "references", "workflow"};
  for (const auto& [key, value] : arguments.values()) {
    if (key == "message" || key == "multiplexer") continue;
    if (!kFields.contains(key))
      throw std::invalid_argument("send_message() has no argument " + mx::proto::in_quotes(key));
    if (whole_message) throw std::invalid_argument("a whole message is sent as it is, and takes no \"" + key + "\"");
  }
}

core::Sending sending_for(const Kwargs& arguments, const MessageView* request) {
  if (const auto* connection = arguments.find<ConnectionWrapper>("multiplexer")) return {.preferred = connection};
  if (!arguments.has_key("multiplexer")) {
    return {.preferred = request != nullptr ? request->connection : nullptr, .may_batch = true};
  }
  const int choice = arguments.get<int>("multiplexer");
  if (choice == BaseMultiplexerServer::ONE) return {.may_batch = true};
  if (choice == BaseMultiplexerServer::ALL) return {.all = true};
  throw std::invalid_argument("the argument \"multiplexer\" must be ONE, ALL or a ConnectionWrapper");
}

}  // namespace

BaseMultiplexerServer::BaseMultiplexerServer(const MultiplexerAddresses& addresses, PeerType peer_type,
                                             const ClientOptions& options)
    : addresses_(addresses), owned_client_(std::make_unique<SyncClient>(peer_type, options)) {
  conn = owned_client_.get();
  instance_id_ = conn->instance_id();
  SyncDriver::of(*conn)->expect_receives();
}

BaseMultiplexerServer::BaseMultiplexerServer(SyncClient* client, PeerType) : conn(client) {
  if (client == nullptr) throw std::invalid_argument("the client to serve on is null");
  instance_id_ = conn->instance_id();
  SyncDriver::of(*conn)->expect_receives();
}

BaseMultiplexerServer::~BaseMultiplexerServer() {
  if (owned_client_ == nullptr || conn->orphaned()) return;
  conn->bind_to_current_thread();
  close();
}

SyncClient& BaseMultiplexerServer::open_client() const {
  if (conn == nullptr) throw NotConnected("the server was closed");
  return *conn;
}

const MessageView& BaseMultiplexerServer::current_request() const {
  if (request_ == nullptr) throw std::logic_error("no request is being handled");
  return *request_;
}

std::vector<ConnectionWrapper> BaseMultiplexerServer::start_connecting() {
  std::vector<ConnectionWrapper> attempts;
  for (const auto& [host, port] : std::exchange(addresses_, {}))
    attempts.push_back(open_client().async_connect(host, port));
  return attempts;
}

void BaseMultiplexerServer::connect() {
  const core::Time deadline = detail::deadline_in(DEFAULT_TIMEOUT);
  for (const ConnectionWrapper& attempt : start_connecting()) {
    const std::chrono::duration<float> left = deadline - Clock::now();
    open_client().wait_for_connection(attempt, std::max(left.count(), 0.0F));
  }
}

void BaseMultiplexerServer::serve_forever(float poll, float drain_seconds) {
  open_client().bind_to_current_thread();
  drain_seconds_ = drain_seconds;
  serving_ = true;
  try {
    start_connecting();
    while (working && !(draining() && drained())) {
      step(next_wait(poll));
      if (conn != nullptr) periodic_task();
    }
    if (working) conn->refuse_arrivals();
    while (working && conn->has_incoming_messages()) step(0);
  } catch (...) {
    close();
    throw;
  }
  close();
}

void BaseMultiplexerServer::step(float timeout) {
  handler_threw_ = false;
  try {
    loop_iter(timeout);
  } catch (const OperationTimedOut&) {
    if (handler_threw_) throw;
  }
}

void BaseMultiplexerServer::loop_iter(float timeout) {
  const bool end_on_acknowledgement = serving_ && request_ == nullptr;
  const std::optional<detail::Arrival> arrival =
      SyncDriver::of(open_client())->receive(timeout, end_on_acknowledgement);
  if (!arrival) throw OperationTimedOut();
  try {
    if (conn != nullptr) dispatch(arrival->view);
  } catch (...) {
    handler_threw_ = true;
    throw;
  }
}

void BaseMultiplexerServer::dispatch(const MessageView& request) {
  if (request.type > mx::proto::message_type::kLastReserved) return run_handler(request);
  const std::function<bool()> policy = [this] { return should_respond_to_backend_for_packet_search(); };
  const auto driver = SyncDriver::of(*conn);
  if (driver->answer_probe(request, &policy)) return;
  driver->discard(request, request.type == mx::proto::message_type::kDeliveryError
                               ? "it reports that a message of this server's was not delivered"
                               : "it is the protocol's own");
}

// Fills the last message again, unless the program kept it.
std::shared_ptr<MultiplexerMessage> BaseMultiplexerServer::make_last(const MessageView& request) {
  if (last_mxmsg.use_count() != 1 || last_was_large_) last_mxmsg = std::make_shared<MultiplexerMessage>();
  // The count was read relaxed. The copy acquires it, and with it all that the last other owner did.
  std::shared_ptr<MultiplexerMessage> message = last_mxmsg;
  detail::fill_message(*message, request);
  last_was_large_ = request.serialized.size() > detail::kKeptMessageBytes;
  if (last_connwrap != *request.connection) last_connwrap = *request.connection;
  return message;
}

void BaseMultiplexerServer::run_handler(const MessageView& request) {
  const auto driver = SyncDriver::of(*conn);  // the handler may close the server
  const std::shared_ptr<MultiplexerMessage> message = make_last(request);
  const MessageView* const outer_request = std::exchange(request_, &request);
  const bool outer_answered = std::exchange(answered_, false);
  const auto finish = [&](Confirmed outcome) {
    request_ = outer_request;
    answered_ = outer_answered;
    if (request.confirmation != 0) driver->confirm(request.sender, request.confirmation, outcome);
  };
  const auto fail = [&](const char* what) {
    detail::report_exception(driver->lines(), request, what, answered_, [&] { report_error(what); });
    finish(Confirmed::FAILED);
  };
  try {
    handle_message(*message);
  } catch (const std::exception& error) {
    fail(error.what());
    if (!on_handler_exception(error)) throw;
    return;
  } catch (...) {
    fail(detail::kForeignException);
    throw;
  }
  if (!answered_) detail::note_unanswered(driver->lines(), request.id, request.type);
  finish(Confirmed::PROCESSED);
}

void BaseMultiplexerServer::close(float timeout) {
  if (conn == nullptr) return;
  working = false;
  const auto driver = SyncDriver::of(*conn);
  if (!driver->orphaned()) {
    conn->refuse_arrivals();
    conn->refuse_unread();
  }
  driver->shutdown(timeout);
  if (!driver->orphaned()) dropped_while_closing_ = driver->look()->inbox().dropped_while_closing();
  conn = nullptr;
  owned_client_.reset();
}

void BaseMultiplexerServer::start_draining() {
  if (conn != nullptr) begin_drain(*conn, {});
}

bool BaseMultiplexerServer::drained() const {
  return drain_timed_out() || (conn != nullptr && drain_confirmed(*conn) && own_work_ended(*conn));
}

void BaseMultiplexerServer::set_key_filters(const BasicClient::KeyFilters& filters,
                                            BasicClient::AcknowledgedCallback acknowledged) {
  open_client().set_key_filters(filters, std::move(acknowledged));
}

std::uint64_t BaseMultiplexerServer::dropped_while_closing() const {
  return conn != nullptr ? conn->dropped_while_closing() : dropped_while_closing_;
}

std::any BaseMultiplexerServer::send_message(const Kwargs& arguments) {
  const auto* whole = arguments.find<const MultiplexerMessage*>("message");
  check_argument_names(arguments, whole != nullptr);
  MultiplexerMessage addressed;
  const auto draft_whole = [&] {
    if (*whole == nullptr) throw std::invalid_argument("the argument \"message\" is null");
    if (request_ == nullptr) return core::Draft(**whole);
    addressed = **whole;
    core::address_answer(addressed, *request_);
    return core::Draft(addressed);
  };
  const auto draft_fields = [&] {
    MessageView fields = core::answer_to(request_ != nullptr ? *request_ : MessageView(),
                                         text_argument(arguments, "message"), arguments.get<std::uint32_t>("type"));
    fields.to = arguments.get("to", fields.to);
    fields.references = arguments.get("references", fields.references);
    if (arguments.has_key("workflow")) fields.workflow = text_argument(arguments, "workflow");
    return core::Draft(fields);
  };
  core::Draft draft = whole != nullptr ? draft_whole() : draft_fields();
  const ScheduledMessageTracker tracker(
      SyncDriver::of(open_client())->queue(draft, sending_for(arguments, request_), nullptr));
  if (request_ != nullptr && !tracker.is_lost() && draft.fields().references == request_->id &&
      draft.fields().type != mx::proto::message_type::kRequestReceived) {
    answered_ = true;
  }
  return tracker;
}

void BaseMultiplexerServer::reply(std::string_view payload, std::uint32_t type) {
  open_client().reply_view(current_request(), payload, type);
  answered_ = true;
}

void BaseMultiplexerServer::report_error(const std::string& message) {
  reply(message, mx::proto::message_type::kBackendError);
}

void BaseMultiplexerServer::notify_start() {
  open_client().reply_view(current_request(), {}, mx::proto::message_type::kRequestReceived);
}

}  // namespace multiplexer::backend
