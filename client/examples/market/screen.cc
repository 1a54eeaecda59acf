// Takes 200 µs to draw a quote, which is far too slow for the feed. Under `latest` it still shows fresh prices.
#include <algorithm>
#include <latch>
#include <thread>

#include "market.h"

void market::screen(const Brokers& brokers) {
  Board board;
  std::vector<std::int64_t> ages_us;
  std::latch closed(kSymbols);

  multiplexer::ThreadedClient client(peers::SCREEN);
  client.set_view_handler([&](const multiplexer::MessageView& message) {
    if (message.type != types::QUOTE) return;
    const Quote quote = board[std::string(*message.key)] = Quote::of(message);
    if (message.retained) return;  // the last session's
    ages_us.push_back(now_us() - quote.sent_us);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    if (quote.number == kQuotesOfASymbol) closed.count_down();
  });
  connect(client, brokers);
  closed.wait();
  client.shutdown();
  std::ranges::sort(ages_us);
  std::cout << "drew " << ages_us.size() << " quotes, 99% of them under "
            << ages_us[ages_us.size() * 99 / 100] / 1000 + 1 << " ms old, and shows " << summary_of(board) << '\n';
}
