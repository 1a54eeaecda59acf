// Sees every quote, and orders now and then. An order must not run twice, so it is asked at most once.
#include <latch>
#include <utility>

#include "market.h"

void market::strategy(const Brokers& brokers) {
  constexpr std::int64_t kOrdersOfASymbol = 2;
  Board board;
  std::int64_t quotes = 0;
  std::int64_t missed = 0;
  std::int64_t filled = 0;
  std::int64_t unknown = 0;
  std::latch done(kSymbols * (1 + kOrdersOfASymbol));  // each close, and each order's end

  multiplexer::ThreadedClient client(peers::STRATEGY);
  const auto on_outcome = [&](const multiplexer::ThreadedClient::Result& result) {
    // Without a reply it ran once or not at all. A real strategy would now ask the gateway which.
    ++(result.outcome == multiplexer::ThreadedClient::REPLIED ? filled : unknown);
    done.count_down();
  };
  client.set_view_handler([&](const multiplexer::MessageView& message) {
    // A retained quote may be hours old: nothing to trade on.
    if (message.type != types::QUOTE || message.retained) return;
    const Quote quote = Quote::of(message);
    const std::string symbol(*message.key);
    ++quotes;
    missed += quote.number - std::exchange(board[symbol], quote).number - 1;
    if (quote.number % (kQuotesOfASymbol / kOrdersOfASymbol) == 0)
      client.query_at_most_once(client.new_message(types::ORDER, symbol + " " + std::to_string(quote.number)),
                                on_outcome);
    if (quote.number == kQuotesOfASymbol) done.count_down();
  });
  connect(client, brokers);
  done.wait();
  client.shutdown();
  std::cout << "saw " << quotes << " quotes and missed " << missed << "; " << filled << " orders filled, " << unknown
            << " unknown\n";
}
