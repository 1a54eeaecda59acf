// What became of a command, in words. Any thread.
#include "multiplexer/cluster/command.h"

#include "proto/text.h"

namespace multiplexer::cluster {

const char* to_string(Status status) {
  switch (status) {
    case Status::kDone:
      return "done";
    case Status::kFailed:
      return "failed";
    case Status::kNotRun:
      return "not run";
    case Status::kUnknown:
      break;
  }
  return "may have run";
}

const char* to_string(Reason reason) {
  switch (reason) {
    case Reason::kNone:
      return "none";
    case Reason::kNotOwner:
      return "not the owner";
    case Reason::kDeadlinePassed:
      return "deadline passed";
    case Reason::kDraining:
      return "draining";
    case Reason::kOverloaded:
      return "too many commands queued";
    case Reason::kUnknownGroup:
      return "unknown lease group";
    case Reason::kMalformed:
      return "malformed message";
    case Reason::kOwnerUnknown:
      return "owner unknown";
    case Reason::kUnreachable:
      return "owner unreachable";
    case Reason::kPeerBusy:
      return "too many commands in flight to the owner";
    case Reason::kNoReply:
      return "no reply";
    case Reason::kLeaseLost:
      return "lease lost while it ran";
    case Reason::kTooLarge:
      return "over 64 MiB";
    case Reason::kOther:
      break;
  }
  return "a reason of a newer version";
}

std::string describe(const CommandResult& result) {
  std::string text = to_string(result.status);
  if (result.reason != Reason::kNone) text += std::string(": ") + to_string(result.reason);
  if (result.status == Status::kFailed) text += ": " + mx::proto::in_quotes(result.body);
  return text;
}

}  // namespace multiplexer::cluster
