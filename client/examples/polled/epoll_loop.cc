// A client of the echo example inside a program's own epoll loop: each line of a pipe or a terminal on standard input
// becomes a query, and each reply is printed as it comes.
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "multiplexer.constants.h"
#include "multiplexer/endpoint.h"
#include "multiplexer/polled_client.h"

namespace {

using multiplexer::Event;

int checked(int result, const char* what) {
  return result >= 0 ? result : throw std::system_error(errno, std::generic_category(), what);
}

int milliseconds_until(std::chrono::steady_clock::time_point deadline) {
  const auto now = std::chrono::steady_clock::now();
  const auto wait = std::clamp(deadline, now, now + std::chrono::hours(1)) - now;
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(wait).count());
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: example-epoll-loop HOST:PORT");
  multiplexer::PolledClient client(multiplexer::peers::ECHO_CLIENT);
  const auto [host, port] = multiplexer::parse_endpoint(argv[1], 1980);
  client.connect(host, port);

  const int epoll = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  for (const int descriptor : {STDIN_FILENO, client.descriptor()}) {
    epoll_event wanted{.events = EPOLLIN, .data = {.fd = descriptor}};
    checked(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &wanted), "standard input must be a pipe or a terminal");
  }

  std::string typed;
  std::uint64_t asked = 0, ended = 0, answered = 0;
  std::array<Event, 64> events;
  for (bool input_open = true; input_open || ended < asked;) {
    epoll_event ready{};
    if (epoll_wait(epoll, &ready, 1, milliseconds_until(client.next_deadline())) == 1 &&
        ready.data.fd == STDIN_FILENO) {
      std::array<char, 4096> bytes;
      const int size = checked(static_cast<int>(read(STDIN_FILENO, bytes.data(), bytes.size())), "read");
      typed.append(bytes.data(), size);
      input_open = size != 0;
      if (!input_open) epoll_ctl(epoll, EPOLL_CTL_DEL, STDIN_FILENO, nullptr);
      if (!input_open && !typed.empty()) typed += '\n';
      for (std::size_t end; (end = typed.find('\n')) != std::string::npos; typed.erase(0, end + 1)) {
        client.query({.type = multiplexer::types::ECHO_REQUEST, .payload = {typed.data(), end}}, {.token = ++asked});
      }
    }

    const std::size_t count = client.poll(events);
    for (std::size_t index = 0; index < count; ++index) {
      const Event& event = events[index];
      if (event.kind == Event::LOG && event.level != multiplexer::LogLevel::kInfo) std::cerr << event.text << '\n';
      if (event.token == 0 || event.kind == Event::RECEIVED) continue;
      ++ended;
      answered += event.kind == Event::REPLIED ? 1 : 0;
      std::cout << event.token << ": " << (event.kind == Event::REPLIED ? event.message.payload : "no reply")
                << std::endl;
    }
  }
  return answered == asked ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
