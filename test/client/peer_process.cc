// The peers that tests kill: this program, run with `--peer ROLE HOST:PORT...`. Each prints the payloads that it gets.
#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "multiplexer/backend/base_multiplexer_server.h"
#include "multiplexer/endpoint.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

class PrintingPeer : public backend::BaseMultiplexerServer {
 public:
  PrintingPeer(const backend::MultiplexerAddresses& addresses, std::uint32_t peer_type)
      : BaseMultiplexerServer(addresses, peer_type) {}

 protected:
  // As a backend it never answers. As a consumer it confirms a record only once that is printed.
  void handle_message(MultiplexerMessage& message) override {
    std::cout << "got " + message.message() + '\n' << std::flush;
    no_response();
  }

  void periodic_task() override {
    if (getppid() != parent_) stop();
  }

 private:
  pid_t parent_ = getppid();
};

}  // namespace

std::vector<std::string> peer_command(const std::string& role, const Cluster& cluster) {
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe"), "--peer", role};
  for (std::size_t broker = 0; broker < cluster.size(); ++broker) command.push_back(cluster.endpoint(broker));
  return command;
}

int run_peer(const std::vector<std::string>& arguments) {
  backend::MultiplexerAddresses addresses;
  for (std::size_t index = 1; index < arguments.size(); ++index) addresses.push_back(parse_endpoint(arguments[index]));
  PrintingPeer peer(addresses, arguments.at(0) == "backend" ? kBackend : kConsumer);
  peer.connect();
  std::cout << "ready" << std::endl;
  peer.serve_forever();
  return 0;
}

}  // namespace sdk_test
