// The echo example's backend for a core of its own: it polls without ever sleeping, and writes each reply in place.
// SIGTERM or SIGINT drains it.
#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

#include "multiplexer.constants.h"
#include "multiplexer/endpoint.h"
#include "multiplexer/polled_client.h"

namespace {

using multiplexer::Event;
using multiplexer::MessageView;

constexpr std::uint32_t kBackendError = 114;  // of the system rules, which echo.rules leaves out

volatile std::sig_atomic_t asked_to_leave = 0;

void answer(multiplexer::PolledClient& client, const MessageView& request) {
  const MessageView reply{.type = multiplexer::types::ECHO_RESPONSE,
                          .workflow = request.workflow,
                          .to = request.sender,
                          .references = request.id,
                          .connection = request.connection};
  char* const text = client.claim(reply, request.payload.size());
  if (text == nullptr) return client.reply(request, "overloaded", kBackendError);
  std::transform(request.payload.begin(), request.payload.end(), text,
                 [](unsigned char letter) { return std::toupper(letter); });
  client.commit();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: example-busy-service HOST:PORT...");
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { asked_to_leave = 1; });
  multiplexer::PolledClient client(multiplexer::peers::ECHO_BACKEND);
  client.set_answers_searches(true);
  for (int index = 1; index < argc; ++index) {
    const auto [host, port] = multiplexer::parse_endpoint(argv[index], 1980);
    client.connect(host, port);
  }

  std::array<Event, 64> events;
  for (bool draining = false, drained = false; !drained;) {
    const std::size_t count = client.poll(events);
    for (std::size_t index = 0; index < count; ++index) {
      const Event& event = events[index];
      if (event.kind == Event::MESSAGE && event.message.type == multiplexer::types::ECHO_REQUEST)
        answer(client, event.message);
      if (event.kind == Event::LOG) std::cerr << event.text << '\n';
      if (event.kind == Event::ACKNOWLEDGED) drained = true;
    }
    if (asked_to_leave != 0 && !std::exchange(draining, true)) {
      multiplexer::Routing nothing;
      nothing.set_any(false);
      nothing.set_all(false);
      client.set_routing(nothing);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
