// Answers each request with its payload in capitals, and prints each event. SIGTERM or SIGINT drains it.
#include <csignal>
#include <iostream>

#include "multiplexer.constants.h"
#include "multiplexer/backend/base_multiplexer_server.h"
#include "multiplexer/endpoint.h"

namespace {

volatile std::sig_atomic_t asked_to_leave = 0;

class Echo : public multiplexer::backend::BaseMultiplexerServer {
 public:
  explicit Echo(const multiplexer::backend::MultiplexerAddresses& brokers)
      : BaseMultiplexerServer(brokers, multiplexer::peers::ECHO_BACKEND) {}

 protected:
  void handle_message(multiplexer::MultiplexerMessage& message) override {
    if (message.type() == multiplexer::types::ECHO_EVENT) {
      std::cout << "event of " << message.message().size() << " bytes" << std::endl;
      return no_response();
    }
    std::string text = message.message();
    for (char& letter : text) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    reply(text, multiplexer::types::ECHO_RESPONSE);
  }

  void periodic_task() override {
    if (asked_to_leave != 0) start_draining();
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: example-echo-backend HOST:PORT...");
  multiplexer::backend::MultiplexerAddresses brokers;
  for (int index = 1; index < argc; ++index) brokers.push_back(multiplexer::parse_endpoint(argv[index], 1980));
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { asked_to_leave = 1; });

  Echo echo(brokers);
  echo.connect();
  std::cout << "ready" << std::endl;
  echo.serve_forever(/*poll=*/0.1F, /*drain_seconds=*/5);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
