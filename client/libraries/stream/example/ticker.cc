// `example-ticker publish` exposes a stream of numbered ticks, and `example-ticker watch` consumes it.
// The main thread waits for the end or a signal; the ticks are made on a second one.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <csignal>
#include <thread>

#include "multiplexer/endpoint.h"
#include "multiplexer/stream/stream.h"

namespace {

using namespace multiplexer::stream;
using Seconds = std::chrono::duration<double>;

constexpr double POLL_SECONDS = 0.05;

struct Flags {
  std::string broker = "127.0.0.1:1980";
  bool point_to_point = false;
  bool confirm = false;
  std::uint64_t count = 0;
  std::size_t size = 100;
  double pause = 0;
};

std::atomic<bool> stopping = false;
std::atomic<bool> failed = false;

void say(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

Route route_for(const Flags& flags, std::uint32_t peer_type) {
  return {.brokers = {multiplexer::parse_endpoint(flags.broker, 1980)},
          .peer_type = peer_type,
          .type = flags.point_to_point ? 341U : 340U,
          .semantics = flags.point_to_point ? Semantics::POINT_TO_POINT : Semantics::BROKER,
          .confirm = flags.confirm};
}

// Shows the channel's states, and retries whatever can be retried.
Subscription supervise(const Observable<ChannelState>& states) {
  return retry(states, [](const ChannelError& error) { say(fmt::format("channel: {}; retrying", error.what())); })
      .subscribe(
          [](const ChannelState& state) {
            if (state.phase == ChannelState::Phase::LISTENING) {
              say("channel: listening");
            } else if (state.peer != 0) {
              say(fmt::format("channel: connected, from tick {}", state.position));
            } else if (state.lost == 0) {
              say("channel: connected");
            } else if (state.lost % 1000 == 1) {
              say(fmt::format("channel: connected, {} ticks lost so far", state.lost));
            }
          },
          [](const std::exception_ptr& error) {
            failed = true;
            say("channel: failed: " + describe(error));
          },
          [] { say("channel: closed"); });
}

void publish(const Flags& flags) {
  Subject<std::string> ticks;
  Exposed channel = expose(ticks.observable(), route_for(flags, 140));
  const Subscription states = supervise(channel.state());
  std::uint64_t tick = 0;
  std::thread ticker([&] {
    for (; !stopping && (flags.count == 0 || tick < flags.count); ++tick) {
      ticks.on_next(fmt::format("{:<{}}", tick, flags.size));  // waits while the watcher is behind
      std::this_thread::sleep_for(Seconds(flags.pause));
    }
    ticks.on_completed();
  });
  while (!channel.wait(POLL_SECONDS) && !stopping) {
  }
  channel.wait(flags.pause + 1);  // time for the ticker to complete its stream, unless it waits for room
  channel.close();
  ticker.join();
  say(fmt::format("published {} ticks", tick));
}

void watch(const Flags& flags) {
  std::uint64_t next = 0;
  std::uint64_t received = 0;
  std::uint64_t missed = 0;
  std::uint64_t repeated = 0;
  const auto on_tick = [&](const std::string& text) {
    const std::uint64_t tick = std::stoull(text);
    ++(tick < next ? repeated : received);
    missed += tick > next ? tick - next : 0;
    next = std::max(next, tick + 1);
    if (tick % 1000 == 0) {
      say(fmt::format("tick {}", tick));
    }
    std::this_thread::sleep_for(Seconds(flags.pause));
    if (next == flags.count && !flags.point_to_point) {
      stopping = true;  // no completion comes through the broker
    }
  };
  // A point-to-point stream that broke is over. Going on with a new one is this program's decision.
  do {
    failed = false;
    const Consumed<std::string> ticks = consume(route_for(flags, 141));
    const Subscription states = supervise(ticks.state());
    const Subscription values = ticks.subscribe(
        on_tick, [](const std::exception_ptr& error) { say("ticks: error: " + describe(error)); },
        [] { say("ticks: completed"); });
    while (!ticks.wait(POLL_SECONDS) && !stopping) {
    }
  } while (failed && !stopping);
  say(fmt::format("received {} ticks, missed {}, {} came again", received, missed, repeated));
}

}  // namespace

int main(int argc, char** argv) {
  Flags flags;
  std::string role;
  CLI::App app("Streams numbered ticks through a broker.");
  app.add_option("role", role, "Which end this is")->required()->check(CLI::IsMember({"publish", "watch"}));
  app.add_option("-M,--multiplexer", flags.broker, "The broker's HOST:PORT")->capture_default_str();
  app.add_flag("--point-to-point", flags.point_to_point, "One ordered stream to one watcher; give it to both ends");
  app.add_flag("--confirm", flags.confirm, "publish, through the broker: send each tick until it is confirmed");
  app.add_option("--count", flags.count, "End after this many ticks; 0 is never")->check(CLI::NonNegativeNumber);
  app.add_option("--size", flags.size, "publish: bytes in a tick")
      ->capture_default_str()
      ->check(CLI::Range(1, 1 << 26));
  app.add_option("--pause", flags.pause, "Seconds to sleep after each tick")->check(CLI::Range(0.0, 60.0));
  CLI11_PARSE(app, argc, argv);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) { stopping = true; });
  }
  try {
    role == "publish" ? publish(flags) : watch(flags);
  } catch (const std::exception& error) {
    say(error.what());
    return 1;
  }
  return failed ? 1 : 0;
}
