// A screen that comes when the feed has gone. It gets each symbol's last quote, from whichever broker has it.
#include <semaphore>

#include "market.h"

void market::late_joiner(const Brokers& brokers) {
  Board board;
  std::counting_semaphore<> complete(0);

  multiplexer::ThreadedClient client(peers::SCREEN);
  client.set_view_handler([&](const multiplexer::MessageView& message) {
    if (message.type == types::QUOTE) board[std::string(*message.key)] = Quote::of(message);
  });
  client.set_snapshot_observer([&] { complete.release(); });
  connect(client, brokers);
  if (!complete.try_acquire_for(std::chrono::minutes(1))) throw std::runtime_error("the snapshot did not come");
  client.shutdown();
  std::cout << "was given " << summary_of(board) << '\n';
}
