// Sends each word as an event and as a request, and prints the replies.
#include "multiplexer/client.h"

#include <iostream>

#include "multiplexer.constants.h"
#include "multiplexer/endpoint.h"

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: example-echo-client HOST:PORT [WORD...]");
  const auto [host, port] = multiplexer::parse_endpoint(argv[1], 1980);
  std::vector<std::string> words(argv + 2, argv + argc);
  if (words.empty()) words = {"hello", "multiplexer"};

  multiplexer::SyncClient client(multiplexer::peers::ECHO_CLIENT);
  if (!client.connect(host, port).connected()) {
    throw std::runtime_error(std::string("cannot connect to ") + argv[1] + ": " + client.connection_error(host, port));
  }
  for (const std::string& word : words) {
    client.send(client.new_message(multiplexer::types::ECHO_EVENT, word));
    const multiplexer::IncomingMessage reply = client.query(word, multiplexer::types::ECHO_REQUEST);
    if (reply.third->type() != multiplexer::types::ECHO_RESPONSE) throw std::runtime_error(reply.third->message());
    std::cout << word << " -> " << reply.third->message() << '\n';
  }
  std::cout << words.size() << " events sent, " << words.size() << " requests answered\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
