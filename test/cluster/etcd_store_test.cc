// What only the etcd store has: endpoints, TLS, and expiry by observation.
#include "multiplexer/cluster/etcd_lease_store.h"
#include "test/cluster/etcd_server.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

class EtcdStore : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!EtcdServer::installed()) GTEST_SKIP() << "etcd is not installed";
  }

  const Member member{1, "one", {}};
};

TEST(EtcdOptionsCheck, MistakesAreNamed) {
  const auto refusal = [](const EtcdOptions& options) { return error_of([&] { EtcdLeaseStore store(options); }); };
  EXPECT_HAS(refusal({}), "at least one etcd endpoint");
  EXPECT_HAS(refusal({{"127.0.0.1:2379"}}), "must be http://host:port");
  EXPECT_HAS(refusal({{"http://127.0.0.1:99999"}}), "must be http://host:port");
  EXPECT_HAS(refusal({.endpoints = {"https://127.0.0.1:1"}, .ca_file = "/nonexistent/ca.pem"}), "No such file");
  EXPECT_HAS(refusal({.endpoints = {"https://127.0.0.1:1"}, .key_file = "/dev/null"}), "given together");
  EXPECT_HAS(refusal({.endpoints = {"http://127.0.0.1:1"}, .ca_file = "/dev/null"}), "must be https");
}

TEST(EtcdOptionsCheck, FailureNamesEveryEndpoint) {
  const EtcdOptions options{{EtcdServer::vacant_endpoint(), EtcdServer::vacant_endpoint()}};
  const std::string error = error_of([&] { EtcdLeaseStore(options).members("shop"); });
  for (const std::string& endpoint : options.endpoints) EXPECT_HAS(error, endpoint);
}

TEST_F(EtcdStore, PassesOverDeadAndFrozenEndpoints) {
  EtcdServer frozen;
  const EtcdServer live;
  frozen.process().freeze();
  EtcdLeaseStore store({{EtcdServer::vacant_endpoint(), frozen.endpoint(), live.endpoint() + "/"}, "/mx/", 500ms});
  EXPECT_TRUE(testing::eventually([&] { return error_of([&] { store.heartbeat("shop", member, 1h); }).empty(); }));
  EXPECT_EQ(EtcdLeaseStore({{live.endpoint()}, "/mx/", 30s}).members("shop"), std::vector{member});
}

TEST_F(EtcdStore, TlsVerifiesTheServerAndPresentsTheClient) {
  const EtcdServer server(EtcdServer::Security::kMutualTls);
  server.make_certificate("stranger");
  const auto attempt = [&](const std::string& authority, const std::string& identity) {
    EtcdLeaseStore store({{server.endpoint()},
                          "/mx/",
                          30s,
                          server.file(authority + ".pem"),
                          server.file(identity + ".pem"),
                          server.file(identity + ".key")});
    return error_of([&] { store.heartbeat("shop", member, 1h); });
  };
  EXPECT_EQ(attempt("etcd", "etcd"), "");
  EXPECT_HAS(attempt("stranger", "etcd"), "certificate");
  EXPECT_HAS(attempt("etcd", "stranger"), "failed");
}

TEST_F(EtcdStore, NewReaderWaitsAWholeLeaseAndDeletedMemberIsWrittenAgain) {
  const EtcdServer server;
  FakeClock time;
  const EtcdOptions options{{server.endpoint()}, "/mx/", 30s};
  const LeaseGroup group{"shop", "orders"};
  const std::uint32_t partition[] = {0};
  EtcdLeaseStore old(options, time.clock());
  old.acquire(group, 1, partition, 10s);
  time.advance(1h);
  EtcdLeaseStore fresh(options, time.clock());
  EXPECT_EQ(fresh.acquire(group, 2, partition, 10s).size(), 0u);
  time.advance(10s);
  EXPECT_EQ(fresh.acquire(group, 2, partition, 10s).size(), 1u);

  old.heartbeat("shop", member, 1h);
  fresh.leave("shop", member.id);
  EXPECT_EQ(old.members("shop").size(), 0u);
  old.heartbeat("shop", member, 1h);
  EXPECT_EQ(fresh.members("shop"), std::vector{member});
}

}  // namespace
}  // namespace multiplexer::cluster
