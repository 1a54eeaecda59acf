// Publishes a round of quotes every millisecond. The SDK deals the symbols to the brokers, and keeps each in order.
#include <random>
#include <span>
#include <thread>

#include "market.h"

void market::feed(const Brokers& brokers) {
  multiplexer::ThreadedClient client(peers::FEED);
  connect(client, brokers);

  Board board;
  while (board.size() < kSymbols) board["SYM" + std::to_string(board.size())] = {0, 10'000, 0};
  std::minstd_rand random(std::random_device{}());
  std::uniform_int_distribution<std::int64_t> move(-2, 2);
  for (std::int64_t number = 1; number <= kQuotesOfASymbol; ++number) {
    const auto next_round = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    for (auto& [symbol, quote] : board) {
      quote = {number, quote.cents + move(random), now_us()};
      client.send_span(types::QUOTE, std::span(&quote, 1), symbol);
    }
    std::this_thread::sleep_until(next_round);
  }
  if (!client.flush_all()) throw std::runtime_error("not every quote was written");
  std::cout << "sent " << kSymbols * kQuotesOfASymbol << " quotes, closing on " << summary_of(board) << '\n';
}
