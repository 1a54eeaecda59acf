// Reads a broker's /peers and /metrics over HTTP. Any thread.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "control/cli/json.h"

namespace mx::cli {

inline constexpr const char* kDefaultMonitor = "127.0.0.1:1981";

struct Sample {
  std::map<std::string, std::string> labels;
  double value = 0;
};

using Metrics = std::map<std::string, std::vector<Sample>>;  // by name

// Names a reader that holds senders back. `peer` is an entry of /peers, with `monitor` added.
std::string holding_notice(const Json& peer);

// Every failure throws, naming the address.
class MonitorClient {
 public:
  MonitorClient(const std::string& address, double timeout_seconds);

  const std::string& address() const { return address_; }
  Json peers() const;
  Metrics metrics() const;

 private:
  std::string get(const std::string& path) const;

  std::string address_;
  double timeout_seconds_;
};

// For a row of a table: the name, host, pid, SDK version and filters of a peer of /peers. A dash is one that it has not
// said.
std::vector<std::string> label_cells(const Json& peer);

}  // namespace mx::cli
