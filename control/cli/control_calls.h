// Sends a control request to each broker of a session, and matches their answers. Main thread.
#pragma once

#include <map>

#include "control/cli/session.h"

namespace mx::cli {

class ControlCalls {
 public:
  using Handler = std::function<void(const Event& event)>;

  // `on_answer` gets each answer, and `on_other` every other event.
  ControlCalls(Session& session, std::uint32_t request_type, Handler on_answer, Handler on_other = nullptr)
      : session_(session), type_(request_type), on_answer_(std::move(on_answer)), on_other_(std::move(on_other)) {}

  void ask(const multiplexer::ConnectionWrapper& connection, const google::protobuf::MessageLite& request);

  // Asks every connected broker, or those that `wanted` picks, and awaits the answers.
  void ask_all(const google::protobuf::MessageLite& request,
               const std::function<bool(const multiplexer::ConnectionWrapper&)>& wanted = nullptr);

  // An answer that does not come within the timeout is a failure.
  void await_answers();

  // Handles one event, or returns false at the deadline or a signal.
  bool step(Deadline deadline);

  std::size_t connected() const { return connections_.size(); }

  // Prints the complaint, and makes status() kFailed.
  void fail(const multiplexer::ConnectionWrapper& connection, const std::string& complaint);
  int status() const { return status_; }

 private:
  void handle(const Event& event);

  Session& session_;
  std::uint32_t type_;
  Handler on_answer_;
  Handler on_other_;
  std::vector<multiplexer::ConnectionWrapper> connections_;
  std::map<std::uint64_t, multiplexer::ConnectionWrapper> owed_;  // by request id
  int status_ = kSucceeded;
};

}  // namespace mx::cli
