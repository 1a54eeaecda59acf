// The SDK's move to shared memory. All its other tests run over both links.
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <fstream>

#include "multiplexer/polled_client.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

std::size_t mapped_rings() {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("mxd-rings") != std::string::npos ? 1 : 0;
  return count;
}

FOR_BOTH_CLIENTS(SharedMemory);

TEST_P(SharedMemory, IsTakenUnlessTheClientSaysNoAndOrderHoldsAcrossTheMove) {
  const Cluster cluster(kRules);
  const std::vector<std::string> sent = numbered(3000);
  for (const bool wanted : {true, false}) {
    AnyClient consumer(GetParam(), kConsumer, {.shared_memory = wanted});
    AnyClient producer(true, kClient, {.shared_memory = wanted});
    consumer.connect_all(cluster);
    for (const std::string& payload : sent) {
      if (payload == "1000") producer.connect_all(cluster);
      producer.post(make(kEvent, payload));
    }
    EXPECT_EQ(payloads_of(consumer.await(consumer.inbox, sent.size())), sent);
    EXPECT_TRUE(consumer.until([&] { return mapped_rings() == (wanted ? 2 : 0); }));
  }
}

TEST_P(SharedMemory, AForkedChildHasNoRingsAndAKilledBrokersAreLetGoOf) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  ASSERT_TRUE(client.until([] { return mapped_rings() == 1; }));
  std::ifstream maps("/proc/self/maps");
  std::string line;
  while (std::getline(maps, line) && line.find("mxd-rings") == std::string::npos) {
  }
  void* const address = reinterpret_cast<void*>(std::stoull(line, nullptr, 16));
  const pid_t child = fork();
  if (child == 0) _exit(msync(address, 1, MS_ASYNC) != 0 && errno == ENOMEM ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  cluster.kill(0);
  EXPECT_TRUE(client.until([&] { return client->connections_count() == 0 && mapped_rings() == 0; }));
}

TEST(SharedMemoryInAnotherLoop, TheDescriptorIsReadableForEachMessage) {
  const Cluster cluster(kRules);
  AnyClient producer(true, kClient);
  producer.connect_all(cluster);
  PolledClient consumer(kConsumer);
  consumer.connect(cluster.address(0).first, cluster.address(0).second);
  std::array<Event, 16> events;
  ASSERT_TRUE(eventually([&] { return consumer.poll(events), mapped_rings() == 2; }));
  for (const std::string& payload : numbered(200)) {
    producer.post(make(kEvent, payload));
    for (bool came = false; !came;) {
      pollfd watched{consumer.descriptor(), POLLIN, 0};
      ASSERT_EQ(::poll(&watched, 1, static_cast<int>(kPatience) * 1000), 1);
      while (const std::size_t count = consumer.poll(events))
        came |= std::ranges::count(std::span(events).first(count), Event::MESSAGE, &Event::kind) != 0;
    }
  }
}

}  // namespace
}  // namespace sdk_test
