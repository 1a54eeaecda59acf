// The program's callbacks that are due. The engine queues them under its lock, and a driver runs them outside it, so
// that they may call the client.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "client/src/engine/fifo.h"
#include "multiplexer/basic_client.h"

namespace multiplexer::detail {

// The kinds of the SDK's own rate-limited lines. A drop's kind is its DropReason.
enum LineKind : unsigned {
  kConnectionLine = 16,
  kNoIdLine,
  kBadBatchLine,
  kUnwantedLine,
  kLossLine,
  kThrowLine,
  kUndeliveredLine,
  kQueueFullLine,
  kUnansweredLine,
  kHandlerLine,
};

inline constexpr const char* kForeignException = "something that is no std::exception";

// Runs the program's code. Logs what it throws, and then returns false.
template <typename Call>
bool call_guarded(LogSummary& lines, const char* what, Call&& call) {
  const auto log = [&](const char* why) {
    lines.note(kThrowLine, LogLevel::kError, [&] { return std::string(what) + " threw: " + why; });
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
  struct Drop {
    std::uint64_t id;
    DropReason reason;
  };

  struct Call {
    const char* what;
    std::function<void()> run;
    std::uint64_t arrivals_before;  // a ThreadedClient keeps callbacks and messages in one order
  };

  bool empty() const { return drops.empty() && calls.empty(); }

  void swap(Callbacks& other) {
    drops.swap(other.drops);
    calls.swap(other.calls);
  }

  // Runs those that are due now, the drops first. A callback may add more, and may run the rest by a call of its own.
  void run(LogSummary& lines, const std::shared_ptr<BasicClient::DropObserver>& observer,
           std::uint64_t arrivals_handled = UINT64_MAX) {
    for (std::size_t budget = drops.size() + calls.size(); budget > 0; --budget) {
      if (!drops.empty()) {
        const Drop drop = drops.take();
        if (const auto kept = observer)
          call_guarded(lines, "the drop observer", [&] { (*kept)(drop.id, drop.reason); });
      } else if (!calls.empty() && calls.front().arrivals_before <= arrivals_handled) {
        const Call call = calls.take();
        call_guarded(lines, call.what, call.run);
      } else {
        return;
      }
    }
  }

  Fifo<Drop> drops;
  Fifo<Call> calls;
};

// Shared, so that one can be replaced while it runs.
struct Observers {
  std::shared_ptr<BasicClient::DropObserver> drop;
  std::shared_ptr<BasicClient::LossObserver> loss;
  std::shared_ptr<BasicClient::ConnectionObserver> connection;
};

template <typename Function>
std::shared_ptr<Function> share(Function function) {
  return function ? std::make_shared<Function>(std::move(function)) : nullptr;
}

}  // namespace multiplexer::detail
