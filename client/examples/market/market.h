// What the programs of the market example share. Each is a function here, and main.cc picks one.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "market.constants.h"
#include "multiplexer/threaded_client.h"

namespace market {

namespace peers = multiplexer::peers;
namespace types = multiplexer::types;

using Brokers = std::vector<std::pair<std::string, std::uint16_t>>;

inline constexpr std::size_t kSymbols = 100;
inline constexpr std::int64_t kQuotesOfASymbol = 2000;  // the last is its close

// The payload of a QUOTE, whose key is the symbol: three little-endian numbers.
struct Quote {
  std::int64_t number;  // among its symbol's, from 1
  std::int64_t cents;
  std::int64_t sent_us;  // since 1970

  static Quote of(const multiplexer::MessageView& message) {
    Quote quote{};
    if (message.payload.size() != sizeof quote || !message.key) throw std::invalid_argument("that is no quote");
    std::memcpy(&quote, message.payload.data(), sizeof quote);
    return quote;
  }
};

// Each symbol's newest quote.
using Board = std::map<std::string, Quote, std::less<>>;

inline std::int64_t now_us() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

inline std::string summary_of(const Board& board) {
  std::int64_t cents = 0;
  for (const auto& [symbol, quote] : board) cents += quote.cents;
  return std::to_string(board.size()) + " prices that add up to " + std::to_string(cents);
}

inline void connect(multiplexer::ThreadedClient& client, const Brokers& brokers) {
  if (client.connect_all(brokers) != brokers.size()) throw std::runtime_error("cannot connect to every broker");
  std::cout << "ready" << std::endl;
}

void feed(const Brokers& brokers);
void strategy(const Brokers& brokers);
void screen(const Brokers& brokers);
void late_joiner(const Brokers& brokers);
void gateway(const Brokers& brokers);

}  // namespace market
