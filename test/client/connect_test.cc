// Connecting, names, reconnects, liveness and disconnecting, on both clients.
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <fstream>
#include <span>

#include "multiplexer/endpoint.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

using TestClock = std::chrono::steady_clock;

FOR_BOTH_CLIENTS(Connecting);

// Every attempt looks the name up, so this also records when each one was made.
ClientOptions timing_attempts(Collected<TestClock::time_point>& attempts) {
  return {.resolver = [&attempts](const std::string&) {
    attempts.add(TestClock::now());
    return std::vector<std::string>{"127.0.0.1"};
  }};
}

TEST_P(Connecting, ABrokerConnectedAlreadyKeepsItsConnection) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  EXPECT_TRUE(client.connect(cluster.address()));
  EXPECT_TRUE(client.connect({"::ffff:127.0.0.1", cluster.address().second}));
  EXPECT_EQ(client->connections_count(), 1U);
  EXPECT_EQ(client->client_type(), kClient);
  EXPECT_EQ(client->connection_error("127.0.0.1", cluster.address().second), "");
  EXPECT_TRUE(cluster.process().wait_for_log("registered connection id=" + std::to_string(client->instance_id())));
  EXPECT_EQ(client.welcomes.size(), 1U);
}

TEST_P(Connecting, AnUnreachableBrokerIsTriedUntilItComes) {
  Cluster cluster(kRules);
  cluster.kill(0);
  AnyClient client(GetParam(), kClient);
  EXPECT_FALSE(client.connect(cluster.address()));
  EXPECT_THAT(client->connection_error("127.0.0.1", cluster.address().second), HasSubstr("refused"));
  cluster.start(0);
  EXPECT_TRUE(client.until([&] { return client->connections_count() == 1; }));
}

TEST_P(Connecting, ANameIsResolvedOnEveryAttemptAndEachAddressIsTried) {
  Cluster cluster(kRules);
  std::atomic<int> lookups = 0;
  const auto resolver = [&](const std::string& host) -> std::vector<std::string> {
    EXPECT_EQ(host, "broker.test");
    if (++lookups == 1) throw std::runtime_error("not yet");
    return {"::1", "127.0.0.1"};
  };
  AnyClient client(GetParam(), kClient, {.resolver = resolver});
  EXPECT_FALSE(client.connect({"broker.test", cluster.address().second}));
  const ConnectionWrapper connection = client.await(client.welcomes, 1).at(0);
  EXPECT_EQ(connection.target(), Cluster::Address("broker.test", cluster.address().second));
  EXPECT_EQ(lookups, 2);
  EXPECT_EQ(count_logged("the name does not resolve: not yet"), 1U);
}

std::unique_ptr<Process> start_beside(const Cluster& port_holder, const std::string& host) {
  const char* const mxd = std::getenv("MXD");
  auto broker = std::make_unique<Process>(
      std::vector<std::string>{mxd != nullptr ? mxd : "mxd", "--rules", port_holder.rules_file(), "--address",
                               format_endpoint(host, port_holder.address().second)});
  EXPECT_TRUE(broker->wait_for_log("is serving"));
  return broker;
}

TEST_P(Connecting, APlainNameGivesEachOfItsBrokers) {
  const Cluster cluster(kRules);
  const auto other = start_beside(cluster, "127.0.0.2");
  const auto resolver = [](const std::string&) { return std::vector<std::string>{"127.0.0.1", "::1", "127.0.0.2"}; };
  AnyClient client(GetParam(), kClient, {.resolver = resolver});
  ASSERT_TRUE(client.connect({"several.test", cluster.address().second}));
  EXPECT_TRUE(client.until([&] { return client->connections_count() == 2; }));
}

TEST_P(Connecting, AFollowedNameLosesNothingWhileItsBrokerIsReplaced) {
  const Cluster port_holder(kRules);
  const std::uint16_t port = port_holder.address().second;
  const auto old_broker = start_beside(port_holder, "127.0.0.2");
  const auto new_broker = start_beside(port_holder, "127.0.0.3");
  std::atomic<bool> is_replaced = false;
  const ClientOptions options{.resolver = [&](const std::string&) {
    return std::vector<std::string>{is_replaced ? "127.0.0.3" : "127.0.0.2"};
  }};
  const Cluster::Address name("dns+brokers.test", port);
  FakePeer consumer({name}, kConsumer, options);
  AnyClient producer(GetParam(), kClient, options);
  ASSERT_TRUE(producer.connect(name));

  const std::vector<std::string> sent = numbered(300);
  const auto send = [&](std::size_t first) {
    for (const std::string& payload : std::span(sent).subspan(first, 100)) producer.post(make(kEvent, payload));
  };
  send(0);
  is_replaced = true;
  ASSERT_TRUE(producer.until([&] { return producer->connections_count() == 2; }));
  ASSERT_TRUE(new_broker->wait_for_log("(CONSUMER)"));
  send(100);
  old_broker->signal(SIGTERM);
  send(200);
  EXPECT_TRUE(producer.until([&] { return producer->connections_count() == 1; }));
  producer->shutdown(kForever);
  EXPECT_EQ(old_broker->wait(), 0);
  EXPECT_EQ(payloads_of(consumer.wait_for(sent.size())), sent);
}

TEST_P(Connecting, ShutdownDoesNotWaitForALookUp) {
  Gate gate;
  AnyClient client(GetParam(), kClient,
                   {.resolver = [&](const std::string&) { return gate.pass(), std::vector<std::string>(); }});
  client.connect({"broker.test", 1}, 0);
  ASSERT_TRUE(gate.await_arrivals());
  client->shutdown();
  gate.open();
}

// In a network of its own, whose only ephemeral port is the broker's.
TEST(SelfConnection, ItIsTakenForARefusalAndLeavesThePortFree) {
  const pid_t child = fork();
  if (child == 0) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) _exit(77);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
    if (ioctl(listener, SIOCSIFFLAGS, &loopback) != 0) _exit(77);
    if (!(std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "40000 40000" << std::flush)) _exit(77);
    SyncClient client(kClient);
    client.connect("127.0.0.1", 40'000);
    const bool refused = client.connection_error("127.0.0.1", 40'000).find("refused") != std::string::npos;
    client.shutdown();
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(40'000), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    _exit(refused && bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 77) GTEST_SKIP() << "no network namespace can be made here";
  EXPECT_EQ(status, 0);
}

TEST_P(Connecting, TheSystemResolvesNamesByDefault) {
  Cluster cluster(kRules);
  EXPECT_TRUE(AnyClient(GetParam(), kClient).connect({"localhost", cluster.address().second}));
}

TEST_P(Connecting, ABrokerThatAcceptsAndRefusesDoesNotResetTheBackOff) {
  Cluster cluster(kRules);
  Collected<TestClock::time_point> attempts;
  AnyClient client(GetParam(), kUnknownPeer, timing_attempts(attempts));
  EXPECT_FALSE(client.connect({"broker.test", cluster.address().second}));
  EXPECT_THAT(client->connection_error("broker.test", cluster.address().second), HasSubstr("before its welcome"));
  const auto times = client.await(attempts, 5);
  ASSERT_GE(times.size(), 5U);
  // 50 ms, doubled each time, less at most a quarter of jitter.
  for (int gap = 0; gap < 4; ++gap) EXPECT_GE(times[gap + 1] - times[gap], std::chrono::microseconds(37'500 << gap));
}

TEST_P(Connecting, ASilentBrokerIsGivenUpAndFoundAgain) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kBackend, {.heartbeat_interval = 0.05F, .silence_timeout = 0.3F});
  client.connect_all(cluster);
  cluster.freeze(0);
  EXPECT_TRUE(client.until([&] { return count_logged("silent for too long") != 0; }));
  cluster.thaw(0);
  client.await(client.welcomes, 2);
}

TEST_P(Connecting, HeartbeatsKeepAnIdlePeerConnected) {
  Cluster cluster({.rules = kRules, .flags = {"--silence-timeout", "1"}});
  AnyClient client(GetParam(), kBackend, {.heartbeat_interval = 0.05F});
  client.connect_all(cluster);
  const FakePeer silent(cluster, kConsumer, {.heartbeat_interval = kForever});
  ASSERT_TRUE(client.until([&] { return count_logged("lost the connection") != 0; }));
  EXPECT_TRUE(client.welcomes.all().at(0).connected());
}

TEST_P(Connecting, DisconnectClosesPolitelyAndStopsTheReconnects) {
  Cluster cluster(kRules, 2);
  FakePeer consumer(cluster, kConsumer);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  for (const std::string& payload : numbered(100)) client.post(make(kEvent, payload));
  EXPECT_TRUE(client->disconnect("::ffff:7f00:1", cluster.address(0).second));
  EXPECT_FALSE(client->disconnect("127.0.0.1", cluster.address(0).second));
  EXPECT_EQ(client->connections_count(), 1U);
  EXPECT_TRUE(client.until([&] { return consumer.count() == 100 && cluster.peers(kClient, 0) == 0; }));
  EXPECT_EQ(client->connection_error("127.0.0.1", cluster.address(0).second), "the client was not given this broker");
  EXPECT_TRUE(client.connect(cluster.address(0)));
}

TEST_P(Connecting, AfterShutdownNothingConnectsOrIsSent) {
  Cluster cluster(kRules);
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  client->shutdown();
  EXPECT_EQ(client->connections_count(), 0U);
  EXPECT_THROW(client.connect(cluster.address()), NotConnected);
  EXPECT_THROW(client->disconnect("127.0.0.1", cluster.address().second), NotConnected);
  EXPECT_THROW(client.post(make(kEvent)), NotConnected);
  EXPECT_THROW(client->send_view({.type = kEvent}), NotConnected);
  EXPECT_THROW(client.query(make(kRequest)), NotConnected);
  EXPECT_TRUE(client.flush_all(kForever));
  EXPECT_EQ(client->dropped(), 0U);
}

TEST_P(Connecting, TheLegacyChecksumAndBusyPollingAreOptions) {
  Cluster cluster(kRules);
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  AnyClient client(GetParam(), kClient, {.legacy_checksum = true, .busy_poll = 0.001F});
  client.connect_all(cluster);
  EXPECT_EQ(client.query(make(kRequest, "old")).third->message(), "old");
}

TEST_P(Connecting, ATimeOfZeroInTheOptionsIsRefused) {
  EXPECT_THROW(AnyClient(GetParam(), kClient, {.heartbeat_interval = 0}), std::invalid_argument);
}

TEST(Endpoints, TextGoesBothWaysAndWhatIsMalformedIsRefused) {
  for (const char* text : {"host:1980", "[::1]:0", ":65535"}) {
    const auto [host, port] = parse_endpoint(text);
    EXPECT_EQ(format_endpoint(host, port), text);
  }
  EXPECT_EQ(parse_endpoint("[::1]", 1980), Cluster::Address("::1", 1980));
  for (const char* text : {"", "host", "::1:1980", "[host]:1", "[10.0.0.1]:1", "host:65536", "host:-1", "host:1x"}) {
    EXPECT_THROW(parse_endpoint(text), std::invalid_argument) << text;
  }
}

TEST(Label, IsLoggedAsPlainTextWithTheFilters) {
  Cluster cluster(kRules);
  SyncClient client(kConsumer, {.name = "a\n\x1b\"b", .identity = "shard-1"});
  client.set_key_filters({{kEvent, {"eu.*", "us"}}, {kOtherEvent, std::vector<std::string>(100, "long")}});
  client.connect(cluster.address().first, cluster.address().second, kPatience);
  EXPECT_TRUE(cluster.process().wait_for_log(R"(name="a\\n\\x1b\"b" host=")"));
  EXPECT_TRUE(cluster.process().wait_for_log(R"(identity="shard-1" filters="303: eu.* us; 304: long long )"));
  EXPECT_TRUE(cluster.process().wait_for_log("... (102 patterns)\"\n"));
  SyncClient twin(kConsumer, {.identity = "shard-1"});
  twin.connect(cluster.address().first, cluster.address().second, kPatience);
  EXPECT_TRUE(cluster.process().wait_for_log("has the identity \"shard-1\" as another"));
  EXPECT_THROW(SyncClient(kConsumer, {.name = std::string(129, 'x')}), std::invalid_argument);
}

}  // namespace
}  // namespace sdk_test
