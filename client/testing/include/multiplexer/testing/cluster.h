// Real mxd processes on loopback, which a test can stop, kill, freeze and restart. One thread at a time, but any
// thread may read the addresses.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "multiplexer/testing/process.h"

namespace multiplexer::testing {

struct ClusterOptions {
  std::string rules;  // the text of the rules file
  std::size_t brokers = 1;
  std::vector<std::string> flags;  // added to each mxd's command line
  std::string program;             // empty for $MXD, or else mxd from PATH
};

class Cluster {
 public:
  using Address = std::pair<std::string, std::uint16_t>;

  // Returns once every broker serves. Throws, with its log, when one does not start.
  explicit Cluster(ClusterOptions options);
  explicit Cluster(std::string rules, std::size_t brokers = 1);
  // Stops the brokers, and fails the test for one that crashed or does not exit cleanly.
  ~Cluster();

  std::size_t size() const { return addresses_.size(); }
  const std::vector<Address>& addresses() const { return addresses_; }
  const Address& address(std::size_t broker = 0) const { return addresses_.at(broker); }
  std::string endpoint(std::size_t broker = 0) const;  // host:port
  const std::string& rules_file() const { return rules_file_; }
  Process& process(std::size_t broker = 0) { return *processes_.at(broker); }

  void stop(std::size_t broker);  // SIGTERM; fails the test unless it exits with 0
  void kill(std::size_t broker);
  void start(std::size_t broker);    // on the port that it had
  void restart(std::size_t broker);  // stop(), then start()
  void freeze(std::size_t broker) { process(broker).freeze(); }
  void thaw(std::size_t broker) { process(broker).thaw(); }

  // How many peers of a type the broker lists in its peers file.
  std::size_t peers(std::uint32_t peer_type, std::size_t broker = 0) const;
  // Waits until every running broker lists exactly `count` of them.
  [[nodiscard]] bool wait_for_peers(std::uint32_t peer_type, std::size_t count, float timeout = kPatience);

 private:
  class ReservedPort;

  std::string file(const std::string& name, std::size_t broker) const;

  ClusterOptions options_;
  TemporaryFolder folder_;
  std::string rules_file_;
  std::vector<std::unique_ptr<ReservedPort>> ports_;
  std::vector<Address> addresses_;
  std::vector<std::unique_ptr<Process>> processes_;
};

}  // namespace multiplexer::testing
