// What a NIC's driver does and no virtual device will: interrupts that come or do not, timers, and resets. This
// program defines the few DPDK functions concerned, which pass the call on unless a test plays the driver.
#include <dlfcn.h>
#include <rte_epoll.h>
#include <rte_interrupts.h>
#include <rte_timer.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <thread>

#include "test/dataplane/dpdk/ring_port.h"

namespace {

struct PlayedDriver {
  bool has_interrupts = false;
  std::array<mx::Descriptor, 2> interrupts{mx::Descriptor(eventfd(0, EFD_NONBLOCK)),
                                           mx::Descriptor(eventfd(0, EFD_NONBLOCK))};
  std::map<std::uint16_t, std::function<void()>> ask_for_reset;  // by port
  std::function<void()> on_start;
  // What a reset returns.
  std::atomic<int> reset_result = 0;
  std::atomic<int> lost_port = -1;  // its resets fail anyway
  std::atomic<int> resets_tried = 0;
  std::atomic<bool> fails_next_start = false;
};

PlayedDriver* played = nullptr;

bool plays_interrupts() { return played != nullptr && played->has_interrupts; }

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

}  // namespace

int rte_eth_dev_rx_intr_ctl_q_get_fd(std::uint16_t port, std::uint16_t queue) {
  return plays_interrupts() ? played->interrupts.at(queue).get() : REAL(rte_eth_dev_rx_intr_ctl_q_get_fd)(port, queue);
}

int rte_eth_dev_rx_intr_disable(std::uint16_t port, std::uint16_t queue) {
  return plays_interrupts() ? 0 : REAL(rte_eth_dev_rx_intr_disable)(port, queue);
}

int rte_eth_dev_rx_intr_ctl_q(std::uint16_t port, std::uint16_t queue, int epoll, int operation, void* data) {
  if (!plays_interrupts()) return REAL(rte_eth_dev_rx_intr_ctl_q)(port, queue, epoll, operation, data);
  static std::array<rte_epoll_event, 2> events{};
  events.at(queue).epdata.event = EPOLLIN | EPOLLET;
  return rte_epoll_ctl(epoll, operation == RTE_INTR_EVENT_ADD ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
                       played->interrupts.at(queue).get(), &events.at(queue));
}

int rte_eth_dev_callback_register(std::uint16_t port, rte_eth_event_type event, rte_eth_dev_cb_fn call,
                                  void* argument) {
  if (played != nullptr && event == RTE_ETH_EVENT_INTR_RESET) {
    played->ask_for_reset[port] = [=] { call(port, event, argument, nullptr); };
  }
  return REAL(rte_eth_dev_callback_register)(port, event, call, argument);
}

int rte_eth_dev_start(std::uint16_t port) {
  if (played != nullptr && played->fails_next_start.exchange(false)) return -EIO;
  if (played != nullptr && played->on_start) std::exchange(played->on_start, {})();
  return REAL(rte_eth_dev_start)(port);
}

// net_ring cannot change its address, and a bond needs that.
int rte_eth_dev_default_mac_addr_set(std::uint16_t port, rte_ether_addr* address) {
  const int result = REAL(rte_eth_dev_default_mac_addr_set)(port, address);
  return played != nullptr && result == -ENOTSUP ? 0 : result;
}

int rte_eth_dev_reset(std::uint16_t port) {
  if (played == nullptr) return REAL(rte_eth_dev_reset)(port);
  rte_eth_dev_stop(port);
  const int result = port == played->lost_port ? -EIO : played->reset_result.load();
  ++played->resets_tried;
  return result;
}

namespace mx::dataplane::dpdk {
namespace {

class Driver : public RingPort {
 protected:
  Driver() { played = &driver; }
  ~Driver() override { played = nullptr; }

  // Returns how long shard 0 was ready to sleep.
  Duration sleep_through(bool packet, bool interrupt) {
    std::array<pollfd, Source::kWatchedDescriptors> watched{kNotWatched, kNotWatched};
    const Duration allowed = transports[0]->begin_wait(100ms, watched);
    if (packet) tcp::PacketWriter(make_stack_config("192.0.2.1", "", 24, ""), *this).send_arp_request(0xc0000263);
    if (interrupt) eventfd_write(driver.interrupts[0].get(), 1);
    ::poll(watched.data(), watched.size(), 0);
    transports[0]->end_wait(watched);
    run(1);
    return allowed;
  }

  // The keeper has a thread, and a clock, of its own.
  void run_until(const std::function<bool()>& condition) {
    for (; !condition(); std::this_thread::sleep_for(1ms)) run(1);
  }

  PlayedDriver driver;
};

TEST_F(Driver, AShardSleepsOnInterruptsOnlyWhileTheyCome) {
  driver.has_interrupts = true;
  open();
  ASSERT_EQ(port->wakeup(), Wakeup::kInterrupt);
  run();
  EXPECT_LE(sleep_through(true, false), 1ms);
  EXPECT_LE(sleep_through(false, true), 1ms);  // a link's, say
  EXPECT_LE(sleep_through(true, true), 1ms);
  EXPECT_EQ(counters[0].naps.get(), 1U);
  EXPECT_EQ(sleep_through(false, false), 100ms);
  EXPECT_EQ(counters[0].naps.get(), 0U);
  EXPECT_EQ(sleep_through(true, false), 100ms);
  EXPECT_LE(sleep_through(false, false), 1ms);
}

TEST_F(Driver, AResetWaitsForTheShardsIsTriedUntilItWorksAndLosesNothing) {
  open();
  tcp::Connection& connection = connect();
  driver.reset_result = -EAGAIN;
  driver.ask_for_reset.at(port->id())();
  while (port->keeper().gate().is_open()) std::this_thread::sleep_for(1ms);
  transports[0]->poll(Instant(now));
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(driver.resets_tried, 0);

  run_until([&] { return driver.resets_tried > 0; });
  EXPECT_FALSE(port->link_is_up());
  int frames = 0;
  int announcements = 0;
  on_output = [&](const std::string& frame) {
    ++frames;
    announcements += frame.size() == 42 && frame.substr(28, 4) == frame.substr(38, 4) ? 1 : 0;
  };
  write(numbered(100'000));
  connection.send(numbered(100'000));
  run();
  EXPECT_EQ(frames, 0);

  driver.reset_result = 0;
  run_until([&] { return received.size() == 100'000 && events[owner].data[stream].size() == 100'000; });
  EXPECT_TRUE(received == numbered(100'000) && events[owner].data[stream] == received);
  EXPECT_EQ(announcements, 1);
  EXPECT_EQ(port->keeper().resets(), 1U);
  EXPECT_TRUE(port->link_is_up());
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "failed to reset: Resource temporarily unavailable", news);
}

// As ena has it.
TEST_F(Driver, AWatchdogOnTheStartingThreadsTimersGetsItsReset) {
  static rte_timer watchdog;
  rte_timer_subsystem_init();
  rte_timer_init(&watchdog);
  driver.on_start = [] {
    rte_timer_reset(
        &watchdog, 1, SINGLE, rte_lcore_id(), [](rte_timer*, void*) { played->ask_for_reset.begin()->second(); },
        nullptr);
  };
  open();
  run_until([&] { return port->keeper().resets() == 1 && port->link_is_up(); });
  connect();
  EXPECT_EQ(events[owner].opened.size(), 1U);
}

TEST_F(Driver, AStopDoesNotWaitForAResetThatNeverWorks) {
  open();
  driver.reset_result = -EIO;
  driver.ask_for_reset.at(port->id())();
  run_until([&] { return driver.resets_tried > 0; });
  EXPECT_EQ(port->keeper().resets(), 0U);
}

class BondedDriver : public Driver {
 protected:
  void SetUp() override {
    is_bonded = true;
    open();
    run_until([&] { return port->keeper().members_up() == 2 && port->link_is_up(); });
    connection = &connect();
  }

  void carry_both_ways() {
    const std::string text = numbered(100'000);
    received.clear();
    events[owner].data.clear();
    write(text);
    connection->send(text);
    run_until([&] { return received.size() == text.size() && events[owner].data[stream].size() == text.size(); });
    EXPECT_TRUE(received == text && events[owner].data[stream] == text);
  }

  tcp::Connection* connection = nullptr;
};

TEST_F(BondedDriver, TheOtherMemberCarriesTheTrafficUntilAResetWorks) {
  for (const std::uint16_t member : members) {
    const std::uint64_t resets = port->keeper().resets();
    const std::uint64_t path_changes = port->keeper().path_changes();
    driver.reset_result = -EAGAIN;
    driver.ask_for_reset.at(member)();
    run_until([&] { return port->keeper().members_up() == 1; });
    carry_both_ways();
    EXPECT_GT(port->keeper().path_changes(), path_changes);
    EXPECT_EQ(port->keeper().resets(), resets);

    driver.fails_next_start = true;
    driver.reset_result = 0;
    run_until([&] { return port->keeper().members_up() == 2; });
    EXPECT_EQ(port->keeper().resets(), resets + 1);
  }
  carry_both_ways();
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "failed to reset: Resource temporarily unavailable", news);
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "failed to join the bond", news);
}

TEST_F(BondedDriver, ABondWhoseMembersAreAllResetKeepsItsAddressAndConnections) {
  driver.reset_result = -EAGAIN;
  for (const std::uint16_t member : members) driver.ask_for_reset.at(member)();
  run_until([&] { return port->keeper().members_up() == 0; });
  EXPECT_FALSE(port->link_is_up());
  driver.lost_port = members[0];  // whose address the bond has
  driver.reset_result = 0;
  run_until([&] { return port->keeper().members_up() == 1; });
  carry_both_ways();
  rte_ether_addr address{};
  rte_eth_macaddr_get(port->id(), &address);
  EXPECT_EQ(std::bit_cast<tcp::MacAddress>(address), port->complete({}).mac);
}

}  // namespace
}  // namespace mx::dataplane::dpdk
