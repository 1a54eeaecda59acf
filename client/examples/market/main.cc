// Runs one program of the market example. scripts/demo-market runs them all.
#include "market.h"
#include "multiplexer/endpoint.h"

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const market::Brokers&)> roles = {{"feed", market::feed},
                                                                         {"strategy", market::strategy},
                                                                         {"screen", market::screen},
                                                                         {"late-joiner", market::late_joiner},
                                                                         {"gateway", market::gateway}};
  if (argc < 3 || !roles.contains(argv[1]))
    throw std::invalid_argument("usage: example-market feed|strategy|screen|late-joiner|gateway HOST:PORT...");
  market::Brokers brokers;
  for (int index = 2; index < argc; ++index) brokers.push_back(multiplexer::parse_endpoint(argv[index], 1980));
  roles.at(argv[1])(brokers);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
