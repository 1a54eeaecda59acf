#include "control/cli/control_calls.h"

#include "control/cli/output.h"
#include "proto/reserved.h"

namespace mx::cli {

void ControlCalls::ask(const multiplexer::ConnectionWrapper& connection, const google::protobuf::MessageLite& request) {
  const multiplexer::MultiplexerMessage message = session_.client().new_message(type_, request.SerializeAsString());
  try {
    session_.client().send(message, std::make_shared<multiplexer::Lane>(connection, /*pinned=*/true));
    owed_[message.id()] = connection;
  } catch (const multiplexer::NotConnected&) {
    fail(connection, "the connection ended before the request");
  }
}

void ControlCalls::ask_all(const google::protobuf::MessageLite& request,
                           const std::function<bool(const multiplexer::ConnectionWrapper&)>& wanted) {
  // The events may not have told of every connection yet.
  while (connections_.size() < session_.client().connections_count() && step(session_.answer_deadline())) continue;
  for (const auto& connection : connections_) {
    if (!wanted || wanted(connection)) ask(connection, request);
  }
  await_answers();
}

void ControlCalls::await_answers() {
  const Deadline deadline = session_.answer_deadline();
  // What has arrived is handled even after the deadline: the answer may be behind it.
  while (!owed_.empty() && (step(deadline) || !has_passed(deadline))) continue;
  for (const auto& [id, connection] : std::exchange(owed_, {})) fail(connection, "no answer within --timeout");
}

bool ControlCalls::step(Deadline deadline) {
  const std::optional<Event> event = session_.next(deadline);
  if (event) handle(*event);
  return event.has_value();
}

void ControlCalls::handle(const Event& event) {
  if (event.kind == Event::Kind::kUp) connections_.push_back(event.connection);
  if (event.kind == Event::Kind::kDown) {
    std::erase(connections_, event.connection);
    if (std::erase_if(owed_, [&](const auto& call) { return call.second == event.connection; }) > 0) {
      fail(event.connection, "the connection ended before the answer");
    }
  }
  if (event.message && owed_.erase(event.message->references()) > 0) {
    const bool refused = event.message->type() == proto::message_type::kDeliveryError;
    refused ? fail(event.connection, "this broker does not know the request") : on_answer_(event);
  } else if (on_other_) {
    on_other_(event);
  }
}

void ControlCalls::fail(const multiplexer::ConnectionWrapper& connection, const std::string& complaint) {
  complain(to_text(connection.target()) + ": " + complaint);
  status_ = kFailed;
  note_failure();
}

}  // namespace mx::cli
