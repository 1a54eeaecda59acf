// Asks the echo example's backend a hundred times a second from a NIC of its own, until SIGTERM or SIGINT.
#include <array>
#include <csignal>
#include <iostream>

#include "multiplexer.constants.h"
#include "multiplexer/dpdk/port.h"
#include "multiplexer/endpoint.h"

namespace {

using multiplexer::Event;
using Clock = std::chrono::steady_clock;

volatile std::sig_atomic_t asked_to_leave = 0;

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::invalid_argument("usage: example-dpdk-client 'EAL ARGUMENTS' OWN_ADDRESS ADDRESS:PORT...");
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { asked_to_leave = 1; });
  multiplexer::dpdk::Port port({.eal_arguments = argv[1], .address = argv[2]});
  std::cerr << port.description() << '\n';
  multiplexer::PolledClient client = port.make_client(multiplexer::peers::ECHO_CLIENT, {.busy_poll = 0.001F});
  for (int index = 3; index < argc; ++index) {
    const auto [host, number] = multiplexer::parse_endpoint(argv[index], 1980);
    client.connect(host, number);
  }

  std::array<Event, 64> events;
  Clock::time_point asked_at;
  for (bool is_asking = false; asked_to_leave == 0;) {
    if (!is_asking && Clock::now() - asked_at >= std::chrono::milliseconds(10)) {
      asked_at = Clock::now();
      client.query(multiplexer::view_of(multiplexer::types::ECHO_REQUEST, std::string_view("hello")), {.token = 1});
      is_asking = true;
    }
    const std::size_t count = client.poll(events, 0.01F);
    for (std::size_t index = 0; index < count; ++index) {
      const Event& event = events[index];
      if (event.kind == Event::LOG) std::cerr << event.text << '\n';
      if (event.token != 1 || event.kind == Event::RECEIVED) continue;
      is_asking = false;
      std::cout << (event.kind == Event::REPLIED ? event.message.payload : "no reply") << " after "
                << (Clock::now() - asked_at) / std::chrono::microseconds(1) << " us" << std::endl;
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
