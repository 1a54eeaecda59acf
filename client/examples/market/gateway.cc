// Fills each order, and counts those that came twice. SIGTERM or SIGINT ends it.
#include <csignal>
#include <set>

#include "market.h"
#include "multiplexer/backend/base_multiplexer_server.h"

namespace market {
namespace {

volatile std::sig_atomic_t asked_to_leave = 0;

class Gateway : public multiplexer::backend::BaseMultiplexerServer {
 public:
  explicit Gateway(const Brokers& brokers) : BaseMultiplexerServer(brokers, peers::GATEWAY) {}

  std::set<std::string> orders;
  std::size_t repeats = 0;

 protected:
  void handle_message(multiplexer::MultiplexerMessage& order) override {
    if (!orders.insert(order.message()).second) ++repeats;
    reply(order.message(), types::FILL);
  }

  void periodic_task() override {
    if (asked_to_leave != 0) start_draining();
  }
};

}  // namespace

void gateway(const Brokers& brokers) {
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, [](int) { asked_to_leave = 1; });
  Gateway server(brokers);
  server.connect();
  std::cout << "ready" << std::endl;
  server.serve_forever(/*poll=*/0.1F, /*drain_seconds=*/5);
  std::cout << "filled " << server.orders.size() << " orders, " << server.repeats << " of them twice\n";
}

}  // namespace market
