// A real broker and routes through it, for the tests of streams.
#pragma once

#include <gtest/gtest.h>

#include <future>

#include "multiplexer/stream/stream.h"
#include "multiplexer/testing/test_client.h"
#include "test/stream/recorder.h"

namespace multiplexer::stream {

inline std::vector<std::string> numbers(int from, int below) {
  std::vector<std::string> texts;
  for (int number = from; number < below; ++number) {
    texts.push_back(std::to_string(number));
  }
  return texts;
}

// Holds an observer up until it is opened, or destroyed.
class Gate {
 public:
  ~Gate() { open(); }
  void open() {
    std::call_once(opened_, [this] { promise_.set_value(); });
  }
  std::function<void(const std::string&)> waiter() {
    return [future = future_](const std::string&) { future.wait(); };
  }

 private:
  std::once_flag opened_;
  std::promise<void> promise_;
  std::shared_future<void> future_ = promise_.get_future();
};

template <Semantics semantics>
class WithBroker : public ::testing::Test {
 protected:
  static constexpr std::uint32_t SENDER = 200;
  static constexpr std::uint32_t RECEIVER = 201;
  static constexpr std::uint32_t JOB = 300;   // to ANY
  static constexpr std::uint32_t NEWS = 301;  // to ALL

  void push(int from, int below) {
    for (const std::string& number : numbers(from, below)) {
      source.on_next(number);
    }
  }

  // Crashes the broker, runs `while_down`, and starts it again. Returns once a client that wanted to would be back: a
  // witness, whose own broker crashed after it, has reconnected, and then has lost that broker and reconnected again.
  void crash_and_outlast_reconnects(const std::function<void()>& while_down) {
    testing::Cluster own(RULES);
    const testing::FakePeer witness(own, SENDER);
    cluster.kill(0);
    own.kill(0);
    while_down();
    cluster.start(0);
    own.start(0);
    ASSERT_TRUE(own.wait_for_peers(SENDER, 1));
    own.kill(0);
    own.start(0);
    ASSERT_TRUE(own.wait_for_peers(SENDER, 1));
  }

  static constexpr const char* RULES = R"(
    peer { type: 200 name: "SENDER" }
    peer { type: 201 name: "RECEIVER" when_full: WAIT max_wait_seconds: 600 queue_size: 1000 queue_bytes: 4000000 }
    type { type: 300 name: "JOB" to { peer: "RECEIVER" } }
    type { type: 301 name: "NEWS" to { peer: "RECEIVER" whom: ALL } })";

  testing::Cluster cluster{RULES};
  Route out{.brokers = cluster.addresses(),
            .peer_type = SENDER,
            .type = JOB,
            .semantics = semantics,
            .connect_timeout = 60,
            .close_timeout = 30};
  Route in = [this] {
    Route route = out;
    route.peer_type = RECEIVER;
    return route;
  }();
  Subject<std::string> source;
};

// A consumer with an observer on each of its two streams.
struct Watcher {
  explicit Watcher(const Route& route, std::function<void(const std::string&)> also = {})
      : stream(consume(route)), states(stream.state()), values(stream, std::move(also)) {
    EXPECT_TRUE(states.gets(1));
  }

  Consumed<std::string> stream;
  States states;
  Values values;
};

}  // namespace multiplexer::stream
