// The receiving end of the cluster channel: runs the commands that others forward, or refuses them. Any thread.
#pragma once

#include "multiplexer/cluster/command_runner.h"

namespace multiplexer::cluster {

// A query whose connection ends is sent again through another broker. The endpoint answers such a repeat with the
// first answer. It recognises this many of the latest requests; past the bytes, their answer is kUnknown.
inline constexpr std::size_t kRememberedReplies = 65'536;
inline constexpr std::size_t kRememberedReplyBytes = std::size_t{64} << 20;

class ForwardEndpoint {
 public:
  // One runner for each lease group; they must outlive the endpoint.
  explicit ForwardEndpoint(std::vector<CommandRunner*> runners);

  // Never blocks. `reply` is called once, here or on a worker.
  void handle(const std::string& request, ReplySink reply);

 private:
  class Replies;

  const std::vector<CommandRunner*> runners_;
  const std::shared_ptr<Replies> replies_;  // shared with the commands that are running
};

}  // namespace multiplexer::cluster
