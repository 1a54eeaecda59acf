// A command for the owner of a key, and what became of it. Values: any thread.
#pragma once

#include <map>
#include <vector>

#include "multiplexer/cluster/options.h"

namespace multiplexer::cluster {

// For a serialized command, and for the body of a reply.
inline constexpr std::size_t kMaxCommandBytes = std::size_t{64} << 20;

// Wall time, because it crosses hosts. Only deadlines use it; leases never do.
using Deadline = std::chrono::time_point<std::chrono::system_clock, std::chrono::milliseconds>;

// Who asked, as the node that admitted the command established it. Never a credential.
struct Caller {
  std::string tenant;
  std::string subject;
  bool service = false;
  std::map<std::string, std::vector<std::string>> attributes;

  bool operator==(const Caller&) const = default;
};

struct Command {
  std::string key;  // decides the partition
  std::string type;
  std::string id;  // the service's own, the same when it repeats a command
  std::string body;
  std::map<std::string, std::string> headers;
  Caller caller;
  std::string trace;    // also the `workflow` of the message that carries the command
  Deadline deadline{};  // not started after this; the default stands for forward_timeout from now

  bool operator==(const Command&) const = default;
};

// These numbers travel between nodes.
enum class Status {
  kUnknown = 0,  // it may have run
  kDone = 1,
  kFailed = 2,  // the handler threw
  kNotRun = 3,  // it surely did not run, and never will: unsent, or refused
};

enum class Reason {
  kNone = 0,
  kNotOwner = 1,
  kDeadlinePassed = 2,
  kDraining = 3,
  kOverloaded = 4,  // max_queued_commands
  kUnknownGroup = 5,
  kMalformed = 6,
  kOwnerUnknown = 7,
  kUnreachable = 8,
  kPeerBusy = 9,  // max_in_flight_per_peer
  kNoReply = 10,
  kLeaseLost = 11,  // the handler's claim was no longer valid when it returned
  kTooLarge = 12,
  kOther = 13,  // a reason of a newer version
};

const char* to_string(Status status);
const char* to_string(Reason reason);

struct CommandResult {
  Status status = Status::kUnknown;
  Reason reason = Reason::kNone;
  std::string body;         // what the handler returned, or the text of what it threw
  NodeId node = 0;          // the node that ran or refused it
  std::uint64_t token = 0;  // the fencing token that it ran under; 0 when it ran without the lease

  static CommandResult not_run(Reason reason, NodeId node = 0) { return {Status::kNotRun, reason, {}, node}; }
  static CommandResult unknown(Reason reason, NodeId node = 0) { return {Status::kUnknown, reason, {}, node}; }
};

// Called once, on the caller's thread or on one of the library's. It must not block.
using ResultCallback = std::function<void(CommandResult)>;

// Takes the serialized reply to a command that came from another process.
using ReplySink = std::function<void(const std::string&)>;

// One line, such as "not run: draining".
std::string describe(const CommandResult& result);

}  // namespace multiplexer::cluster
