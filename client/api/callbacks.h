// The program's callbacks and the log lines that are due. A driver queues them under its lock, and runs them outside
// it, so that they may call the client.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "client/core/context.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::detail {

enum DriverTopic : unsigned {
  kThrowTopic = core::kFirstDriverTopic,
  kUnansweredTopic,
  kHandlerTopic,
};

inline constexpr const char* kForeignException = "something that is no std::exception";

// Runs the program's code. Logs what it throws, and then returns false.
template <typename Call>
bool call_guarded(LogSummary& lines, const char* what, Call&& call) {
  const auto log = [&](const char* why) {
    lines.note(kThrowTopic, LogLevel::kError, [&] { return std::string(what) + " threw: " + why; });
  };
  try {
    call();
    return true;
  } catch (const std::exception& error) {
    log(error.what());
  } catch (...) {
    log(kForeignException);
  }
  return false;
}

struct Callbacks {
  struct Call {
    const char* what;
    std::function<void()> run;
    std::uint64_t arrivals_before;         // a ThreadedClient keeps callbacks and messages in one order
    std::atomic<std::size_t>* counted_in;  // until it has run, for the calls that wait for its kind; or null
  };

  bool empty() const { return drops.empty() && calls.empty(); }
  void take_all(Callbacks& from) {
    while (!from.drops.empty()) drops.push(from.drops.take());
    while (!from.calls.empty()) calls.push(from.calls.take());
  }

  core::Fifo<core::Drop> drops;
  core::Fifo<Call> calls;
};

struct Line {
  LogLevel level;
  unsigned topic;
  std::string text;
  std::uint64_t count;
};

// Shared, so that one can be replaced while it runs.
struct Observers {
  std::shared_ptr<BasicClient::DropObserver> drop;
  std::shared_ptr<BasicClient::LossObserver> loss;
  std::shared_ptr<BasicClient::RefusalObserver> refusal;
  std::shared_ptr<BasicClient::ConnectionObserver> connection;
  std::shared_ptr<BasicClient::SilenceObserver> silence;
  std::shared_ptr<BasicClient::SnapshotObserver> snapshot;
};

template <typename Function>
std::shared_ptr<Function> share(Function function) {
  return function ? std::make_shared<Function>(std::move(function)) : nullptr;
}

inline std::string describe_drop(std::uint64_t id, std::uint32_t type, DropReason reason) {
  return "gave up on message " + std::to_string(id) + " of type " + std::to_string(type) + ": " + to_string(reason);
}

}  // namespace multiplexer::detail
