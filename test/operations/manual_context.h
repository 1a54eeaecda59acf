// What the manual's C++ snippets leave to the reader's program. test_manual_snippets.py compiles them behind this.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <asio/awaitable.hpp>
#include <asio/use_awaitable.hpp>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <span>

// The headers that the prose names. A snippet's own #include lines are added.
#include "multiplexer/async_query.h"
#include "multiplexer/client.h"
#include "multiplexer/device/device.h"
#include "multiplexer/polled_client.h"
#include "multiplexer/stream/stream.h"
#include "multiplexer/testing/cluster.h"
#include "multiplexer/testing/process.h"
#include "multiplexer/testing/test_client.h"
#include "multiplexer/threaded_client.h"

namespace reader {

namespace peers {
inline constexpr std::uint32_t ECHO_CLIENT = 200, MY_SERVICE = 201, SHOP = 202, TRADER = 203;
}
namespace types {
inline constexpr std::uint32_t ECHO_REQUEST = 300, ECHO_EVENT = 301, TICK = 302;
inline constexpr std::uint32_t SHOP_FORWARD = 303, SHOP_REPLY = 304, SHOP_COMMAND = 305;
}  // namespace types

extern multiplexer::ThreadedClient client, consumer, producer;
extern multiplexer::ThreadedClient::MessageSink sink;
extern std::vector<std::pair<std::string, std::uint16_t>> brokers;
extern std::string text, secret, rules_text;
extern std::vector<std::byte> bytes;
extern double tick;
extern bool running;

void handle(std::string_view payload);
void finish(std::uint64_t token, std::string_view payload);
void show(const multiplexer::MessageView& quote, bool may_be_old);

struct Books {
  std::string apply(const auto& command, std::uint64_t token) { return command.body + std::to_string(token); }
  void load(std::uint32_t partition, std::uint64_t token);
  void forget(std::uint32_t partition);
};
extern Books books;

}  // namespace reader
