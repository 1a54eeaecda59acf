// The path of spans and views allocates nothing. The sanitizers bring their own operator new, and skip this.
#include <cstdlib>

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
  EXPECT_LT(allocations - before, 4U);  // a timer's first use, or a second block, may still be to come
}

}  // namespace
}  // namespace sdk_test
