// A plugin that asks the echo backend, and says which rules it was built with.
#include <iostream>

#include "multiplexer/client.h"
#include "multiplexer/endpoint.h"
#include "multiplexer/multiplexer.constants.h"

extern "C" void run_plugin(const char* broker) {
  const auto [host, port] = multiplexer::parse_endpoint(broker);
  multiplexer::SyncClient client(multiplexer::peers::ECHO_CLIENT);
  client.connect(host, port, 60);
  const std::uint32_t& own = multiplexer::types::OWN;  // by its address, which the loader could merge with the other's
  const multiplexer::IncomingMessage reply = client.query("plugin", multiplexer::types::ECHO_REQUEST, 60);
  std::cout << reply.third->message() << ' ' << std::to_string(own) << '\n';
}
