// The quotes workload: how old is what a slow SDK consumer works on, and what does it cost a fast one beside it?
// Generator thread, and the clients' io threads.
#include <fmt/core.h>
#include <sys/prctl.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "bench/rules.h"
#include "bench/runs.h"
#include "bench/sockets.h"
#include "multiplexer/threaded_client.h"

namespace mxbench {
namespace {

struct Quote {
  std::uint64_t number;  // From 1. Its key is this modulo the number of keys.
  Clock::time_point sent_at;
};

void connect_for_quotes(multiplexer::ThreadedClient& client, const Address& address, Seconds patience) {
  if (!client.connect(address.host, address.port, static_cast<float>(patience.count()))) {
    throw std::runtime_error(fmt::format("the SDK cannot connect to {}: {}", to_string(address),
                                         client.connection_error(address.host, address.port)));
  }
}

class QuoteConsumer {
 public:
  // Times the quotes from number `first_timed` on.
  QuoteConsumer(const Workload& workload, Seconds work, std::uint64_t first_timed)
      : work_(std::chrono::duration_cast<Clock::duration>(work)),
        first_timed_(first_timed),
        last_of_key_(workload.keys),
        client_(peer_type::kFreshConsumer, {}, {.shared_memory = workload.shared_memory}) {
    client_.set_view_handler([this](const multiplexer::MessageView& message) { take(message); });
    connect_for_quotes(client_, workload.consumer_address, workload.patience);
  }

  void finish(std::uint64_t sent, Seconds patience) {
    const auto start = Clock::now();
    const auto is_last = [&](const auto& number) { return number + last_of_key_.size() > sent; };
    while (!std::ranges::all_of(last_of_key_, is_last)) {
      if (Clock::now() - start > patience) {
        throw std::runtime_error("a consumer did not end on each key's last quote");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    client_.shutdown();
    if (is_out_of_order_) {
      throw std::runtime_error("a quote came twice, or behind a newer one of its key");
    }
  }

  // After finish().
  [[nodiscard]] const Histogram& ages_ns() const { return ages_ns_; }

 private:
  void take(const multiplexer::MessageView& message) {
    if (message.type != message_type::kLatest || message.payload.size() < sizeof(Quote)) {
      return;
    }
    const auto now = Clock::now();
    Quote quote{};
    std::memcpy(&quote, message.payload.data(), sizeof quote);
    if (quote.number >= first_timed_) {
      ages_ns_.add(to_nanoseconds(now - quote.sent_at));
    }
    is_out_of_order_ |= last_of_key_[quote.number % last_of_key_.size()].exchange(quote.number) >= quote.number;
    // It sleeps for its work, so that the feed and the fast consumer can share its core.
    if (work_ != Clock::duration()) {
      std::this_thread::sleep_until(now + work_);
    }
  }

  const Clock::duration work_;
  const std::uint64_t first_timed_;
  std::vector<std::atomic<std::uint64_t>> last_of_key_;
  Histogram ages_ns_;
  bool is_out_of_order_ = false;
  multiplexer::ThreadedClient client_;
};

}  // namespace

Result run_quotes(const Workload& workload, Meter& meter) {
  if (!workload.times_fast && workload.slow_work == Seconds()) {
    throw std::runtime_error("--work 0 leaves no slow consumer to time: add --fast");
  }
  prctl(PR_SET_TIMERSLACK, 1);  // The clients' threads inherit it.
  const auto quotes_in = [&](Seconds time) { return static_cast<std::uint64_t>(time.count() * workload.rate); };
  const std::uint64_t warmup = quotes_in(workload.warmup);
  QuoteConsumer fast(workload, {}, warmup + 1);
  std::optional<QuoteConsumer> slow;
  if (workload.slow_work != Seconds()) {
    slow.emplace(workload, workload.slow_work, warmup + 1);
  }
  multiplexer::ThreadedClient feed(peer_type::kProducer, {}, {.shared_memory = workload.shared_memory});
  connect_for_quotes(feed, workload.address, workload.patience);

  std::vector<std::string> keys;
  while (keys.size() < workload.keys) {
    keys.push_back(fmt::format("symbol.{}", keys.size()));
  }
  std::string payload(workload.payload_bytes, 'q');
  std::uint64_t sent = 0;
  const auto send = [&](std::uint64_t count) {
    const auto start = Clock::now();
    for (const std::uint64_t first = sent; sent < first + count;) {
      const auto now = Clock::now();
      for (const std::uint64_t due = first + std::min(count, quotes_in(now - start)); sent < due;) {
        const Quote quote{++sent, now};
        std::memcpy(payload.data(), &quote, sizeof quote);
        feed.send_span(message_type::kLatest, payload, keys[sent % keys.size()]);
      }
      std::this_thread::sleep_until(now + std::chrono::microseconds(250));
    }
    return Clock::now() - start;
  };

  Result result;
  send(warmup);
  meter.start();
  result.messages = std::max<std::uint64_t>(quotes_in(workload.duration), workload.keys);
  result.elapsed = send(result.messages);
  meter.stop(result);
  fast.finish(sent, workload.patience);
  if (slow) {
    slow->finish(sent, workload.patience);
  }
  result.latency_ns = workload.times_fast ? fast.ages_ns() : slow->ages_ns();
  result.deliveries = result.latency_ns.count();
  return result;
}

}  // namespace mxbench
