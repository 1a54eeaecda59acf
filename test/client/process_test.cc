// Clients across fork() and exec().
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "test/client/servers.h"

namespace sdk_test {
namespace {

std::size_t count_sockets(const std::string& process = "self") {
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/" + process + "/fd")) {
    std::error_code gone;
    count += std::filesystem::read_symlink(entry, gone).string().starts_with("socket:") ? 1 : 0;
  }
  return count;
}

// The child's failures are printed there, and fail the test here.
void in_forked_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

FOR_BOTH_CLIENTS(Forking);

TEST_P(Forking, AnInheritedClientThrowsInTheChildAndLeavesTheParentsConnectionAlone) {
  Cluster cluster(kRules);
  const std::size_t sockets = count_sockets();
  std::optional<AnyClient> inherited(std::in_place, GetParam(), kConsumer);
  AnyClient& client = *inherited;
  client.connect_all(cluster);
  const ConnectionWrapper connection = client.welcomes.all().at(0);
  const auto lane = std::make_shared<Lane>();
  ASSERT_TRUE(client.flush_all());

  in_forked_child([&] {
    EXPECT_TRUE(client->orphaned());
    EXPECT_THROW(client.post(make(kEvent)), UsedAfterFork);
    EXPECT_THROW(client.query(make(kRequest)), UsedAfterFork);
    EXPECT_THROW(client.flush_all(), UsedAfterFork);
    EXPECT_THROW(client.connect(cluster.address()), UsedAfterFork);
    EXPECT_THROW(client->disconnect("127.0.0.1", 1), UsedAfterFork);
    EXPECT_THROW(client->connections_count(), UsedAfterFork);
    EXPECT_THROW(client->routing_acknowledged(), UsedAfterFork);
    EXPECT_THROW(lane->connected(), UsedAfterFork);
    EXPECT_THROW(Lane(connection).connection(), UsedAfterFork);

    client->shutdown();
    EXPECT_EQ(count_sockets(), sockets);
    SyncClient own(kClient);  // it gets the descriptor numbers that were just closed
    own.connect("127.0.0.1", cluster.address().second, kPatience);
    inherited.reset();
    EXPECT_THROW(own.send(make(kEvent), connection), UsedAfterFork);
    EXPECT_THROW(own.queue(make(kEvent), kPatience, lane), UsedAfterFork);
    own.send(make(kEvent, "from the child"), kPatience);
    own.shutdown();
  });
  EXPECT_FALSE(client->orphaned());
  EXPECT_EQ(client.await(client.inbox, 1).at(0).message(), "from the child");
  EXPECT_TRUE(connection.connected());
}

TEST_P(Forking, AProgramThatIsRunHoldsNoConnection) {
  Cluster cluster(kRules);
  const auto sockets_of_a_program = [] {
    Process program({"sh", "-c", "echo started; exec sleep 60"});
    EXPECT_TRUE(program.wait_for_log("started"));
    const std::size_t count = count_sockets(std::to_string(program.pid()));
    program.kill();
    return count;
  };
  const std::size_t before = sockets_of_a_program();
  AnyClient client(GetParam(), kClient);
  client.connect_all(cluster);
  EXPECT_EQ(sockets_of_a_program(), before);
}

TEST(ForkedServer, ItThrowsInTheChildAndServesOnInTheParent) {
  Cluster cluster(kRules);
  std::optional<PoolServer> server(std::in_place, cluster.addresses(), kBackend);
  server->connect();
  TestClient client(cluster, kClient);
  client.query("", kRequest);
  ASSERT_TRUE(eventually([&] { return server->pending() == 0; }));
  ASSERT_TRUE(client.client().flush_all() && server->client().flush_all());
  in_forked_child([&] {
    EXPECT_THROW(server->close(), UsedAfterFork);
    EXPECT_THROW(server->connect(), UsedAfterFork);
    EXPECT_THROW(server->serve_forever(), UsedAfterFork);
    EXPECT_THROW(server->pending(), UsedAfterFork);
    server->stop();
    EXPECT_FALSE(server->working);
    server.reset();
  });
  EXPECT_EQ(client.query("still", kRequest).message(), "still");
}

}  // namespace
}  // namespace sdk_test
