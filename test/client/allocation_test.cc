// The path of spans and views allocates nothing. The sanitizers bring their own operator new, and skip this.
#include <cstdlib>

#include "multiplexer/polled_client.h"
#include "test/client/support.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kCountsAllocations = false;
#else
constexpr bool kCountsAllocations = true;
#endif

static std::atomic<std::size_t> allocations = 0;

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(std::size_t bytes) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof memory), bytes) == 0) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif

namespace sdk_test {
namespace {

TEST(Views, SendingFromASpanToAViewHandlerAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "operator new is the sanitizer's";
  Cluster cluster(kRules);
  const std::string payload(100, 'x');
  std::atomic<int> intact = 0;
  ThreadedClient producer(kClient), consumer(kConsumer);
  consumer.set_view_handler([&](const MessageView& event) { intact += event.payload == payload ? 1 : 0; });
  producer.connect_all(cluster.addresses(), kPatience);
  consumer.connect_all(cluster.addresses(), kPatience);
  const auto send_in_bursts = [&](int bursts) {
    for (int burst = 0; burst < bursts; ++burst) {
      const int goal = intact + 4;
      for (int count = 0; count < 4; ++count) producer.send_span(kEvent, payload);
      while (intact < goal) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  };
  send_in_bursts(200);
  const std::size_t before = allocations;
  send_in_bursts(500);
  EXPECT_LT(allocations - before, 20U);  // a second block or page, or a queue's growth, may still be to come
}

TEST(Views, PolledQueriesAndConfirmedBatchesAllocateNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "operator new is the sanitizer's";
  Cluster cluster(kRules);
  const std::string payload(100, 'x');
  PolledClient client(kClient), backend(kBackend);
  std::array<Event, 16> events;
  for (PolledClient* peer : {&client, &backend}) {
    peer->connect("127.0.0.1", cluster.address().second);
    while (peer->connections_count() == 0) ASSERT_NE(peer->poll(events, kPatience), 0U);
  }
  client.set_delivery(kRequest, Delivery{.batch = true, .confirm = true});
  const auto run = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      client.query(view_of(kRequest, payload), {.token = 1});
      for (const std::uint64_t token : {2, 3}) client.send(view_of(kRequest, payload), {.token = token});
      client.write();
      for (int handled = 0; handled < 3;) {
        for (const Event& event : std::span(events).first(backend.poll(events, kPatience))) {
          if (event.kind != Event::MESSAGE) continue;
          ++handled;
          event.message.confirmation != 0 ? backend.confirm(event.message)
                                          : backend.reply(event.message, payload, kReply);
        }
      }
      backend.poll(events);
      for (int ended = 0; ended < 3;) {
        for (const Event& event : std::span(events).first(client.poll(events, kPatience)))
          ended += event.token != 0 ? 1 : 0;
      }
    }
  };
  run(2000);
  const std::size_t before = allocations;
  run(1000);
  EXPECT_LT(allocations - before, 10U);
}

}  // namespace
}  // namespace sdk_test
