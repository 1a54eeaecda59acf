// The echo example, tested as docs/sdk.md says to test a service.
#include <fstream>

#include "test/client/support.h"

namespace sdk_test {
namespace {

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : throw std::runtime_error(std::string(name) + " is not set: use `meson test`");
}

TEST(Example, TheEchoClientGetsItsRepliesAndTheBackendDrainsOnSigterm) {
  std::ostringstream rules;
  rules << std::ifstream(from_environment("MX_SOURCE") + "/client/examples/echo/echo.rules").rdbuf();
  Cluster cluster(rules.str(), 2);
  const std::string programs = from_environment("MX_BIN") + "/example-echo-";

  Process alone({programs + "client", cluster.endpoint()});
  EXPECT_EQ(alone.wait(), 1);
  EXPECT_THAT(alone.log(), HasSubstr("no backend"));

  Process backend({programs + "backend", cluster.endpoint(0), cluster.endpoint(1)});
  ASSERT_TRUE(backend.wait_for_log("ready"));
  Process client({programs + "client", cluster.endpoint(), "one", "three"});
  EXPECT_EQ(client.wait(), 0);
  EXPECT_THAT(client.log(), HasSubstr("one -> ONE\nthree -> THREE\n"));
  EXPECT_THAT(backend.log(), HasSubstr("event of 5 bytes"));

  constexpr std::uint32_t kEchoClient = 202;
  constexpr std::uint32_t kEchoRequest = 201;
  TestClient asker(cluster, kEchoClient);
  cluster.restart(0);
  EXPECT_EQ(asker.query("hello", kEchoRequest).message(), "HELLO");
}

TEST(Example, TheEpollLoopIsAnsweredByTheBusyService) {
  std::ostringstream rules;
  rules << std::ifstream(from_environment("MX_SOURCE") + "/client/examples/echo/echo.rules").rdbuf();
  Cluster cluster(rules.str());
  const std::string programs = from_environment("MX_BIN") + "/example-";
  Process service({programs + "busy-service", cluster.endpoint()});
  ASSERT_TRUE(service.wait_for_log("connected to"));
  Process client({"sh", "-c", R"(printf 'one\ntwo' | "$0" "$1")", programs + "epoll-loop", cluster.endpoint()});
  EXPECT_EQ(client.wait(), 0);
  EXPECT_THAT(client.log(), HasSubstr("1: ONE\n2: TWO\n"));
}

}  // namespace
}  // namespace sdk_test
