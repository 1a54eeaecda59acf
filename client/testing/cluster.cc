// Runs mxd processes for a test. One thread at a time.
#include "multiplexer/testing/cluster.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <system_error>

#include "multiplexer/endpoint.h"

#include "proto/descriptor.h"

namespace multiplexer::testing {

// A bound socket that never listens. With SO_REUSEADDR a broker may listen on its port, while the kernel gives the port
// to nobody else: so a broker that is down finds it free again, and its clients meanwhile reach no stranger.
class Cluster::ReservedPort {
 public:
  ReservedPort() {
    address_.sin_family = AF_INET;
    address_.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socket_ = bound_socket();
    if (!socket_) throw std::system_error(errno, std::generic_category(), "cannot reserve a port on loopback");
    socklen_t size = sizeof address_;
    getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address_), &size);
  }

  std::uint16_t number() const { return ntohs(address_.sin_port); }
  bool has_listener() const { return !bound_socket(); }

 private:
  // Empty, with errno, on failure.
  mx::Descriptor bound_socket() const {
    const int on = 1;
    mx::Descriptor made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (!made || (setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                  bind(made.get(), reinterpret_cast<const sockaddr*>(&address_), sizeof address_) == 0)) {
      return made;
    }
    return {};
  }

  mx::Descriptor socket_;
  sockaddr_in address_{};
};

Cluster::Cluster(std::string rules, std::size_t brokers)
    : Cluster(ClusterOptions{.rules = std::move(rules), .brokers = brokers}) {}

Cluster::Cluster(ClusterOptions options)
    : options_(std::move(options)), rules_file_(folder_.write("test.rules", options_.rules)) {
  if (options_.program.empty()) {
    const char* named = std::getenv("MXD");
    options_.program = named != nullptr ? named : "mxd";
  }
  processes_.resize(options_.brokers);
  for (std::size_t broker = 0; broker < options_.brokers; ++broker) {
    addresses_.emplace_back("127.0.0.1", ports_.emplace_back(std::make_unique<ReservedPort>())->number());
    start(broker);
  }
}

Cluster::~Cluster() = default;

std::string Cluster::endpoint(std::size_t broker) const {
  return format_endpoint(address(broker).first, address(broker).second);
}

std::string Cluster::file(const std::string& name, std::size_t broker) const {
  return folder_.path() / (name + std::to_string(broker));
}

void Cluster::start(std::size_t broker) {
  if (processes_.at(broker) != nullptr && process(broker).running()) {
    throw std::logic_error("broker " + std::to_string(broker) + " is running already");
  }
  const std::string port_file = file("port", broker);
  std::filesystem::remove(port_file);
  std::filesystem::remove(file("peers", broker));
  std::vector<std::string> command = {options_.program, "--rules", rules_file_, "--address", endpoint(broker)};
  command.insert(command.end(), {"--port-file", port_file, "--peers-file", file("peers", broker)});
  command.insert(command.end(), options_.flags.begin(), options_.flags.end());
  processes_[broker] = std::make_unique<Process>(std::move(command));

  const auto serves = [&] { return std::filesystem::exists(port_file); };
  if (!eventually([&] { return serves() || !process(broker).running(); }) || !serves()) {
    process(broker).kill();
    throw std::runtime_error(options_.program + " did not start:\n" + process(broker).log());
  }
}

void Cluster::stop(std::size_t broker) {
  EXPECT_EQ(process(broker).stop(), 0) << "broker " << broker << " did not exit cleanly";
}

void Cluster::kill(std::size_t broker) {
  EXPECT_TRUE(process(broker).running()) << "broker " << broker << " had ended already";
  process(broker).kill();
  // The kernel takes an io_uring apart after its process has gone, and the sockets stay open until then.
  EXPECT_TRUE(eventually([&] { return !ports_[broker]->has_listener(); }));
}

void Cluster::restart(std::size_t broker) {
  stop(broker);
  start(broker);
}

std::size_t Cluster::peers(std::uint32_t peer_type, std::size_t broker) const {
  const std::string ending = ' ' + std::to_string(peer_type);
  std::ifstream lines(file("peers", broker));
  std::size_t count = 0;
  for (std::string line; std::getline(lines, line);) count += line.ends_with(ending) ? 1 : 0;
  return count;
}

bool Cluster::wait_for_peers(std::uint32_t peer_type, std::size_t count, float timeout) {
  const auto all_list_them = [&] {
    for (std::size_t broker = 0; broker < size(); ++broker) {
      if (process(broker).running() && peers(peer_type, broker) != count) return false;
    }
    return true;
  };
  return eventually(all_list_them, timeout);
}

}  // namespace multiplexer::testing
