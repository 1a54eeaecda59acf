// What only the etcd store has: endpoints, TLS, authentication, and expiry by observation.
#include <nlohmann/json.hpp>

#include "client/libraries/cluster/etcd_client.h"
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
  EXPECT_HAS(refusal({.endpoints = {"http://127.0.0.1:1"}, .user = "shop"}), "given together");
  EXPECT_HAS(refusal({.endpoints = {"http://127.0.0.1:1"}, .user = "shop", .password = "secret\n"}), "line end");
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

TEST_F(EtcdStore, SignsInOverTlsAndAgainWhenItsTokenEnds) {
  const EtcdServer server(EtcdServer::Security::kMutualTls);
  const auto as = [&](const std::string& user, const std::string& password, const std::string& identity = "etcd") {
    return EtcdOptions{{server.endpoint()},
                       "/mx/",
                       30s,
                       server.file("etcd.pem"),
                       server.file(identity + ".pem"),
                       server.file(identity + ".key"),
                       user,
                       password};
  };
  EtcdClient admin(as("root", "top"));
  for (const auto& [name, password] : {std::pair("root", "top"), std::pair("shop", "s\"é")}) {
    admin.call("auth/user/add", {{"name", name}, {"password", password}});
    admin.call("auth/role/add", {{"name", name}});
    admin.call("auth/user/grant", {{"user", name}, {"role", name}});
  }
  const nlohmann::json permission{
      {"permType", "READWRITE"}, {"key", to_base64("/mx/")}, {"range_end", to_base64("/mx0")}};
  admin.call("auth/role/grant", {{"name", "shop"}, {"perm", permission}});
  admin.call("auth/enable", nlohmann::json::object());

  EtcdLeaseStore store(as("shop", "s\"é"));
  const LeaseGroup group{"shop", "orders"};
  const std::uint32_t partition[] = {0};
  store.heartbeat("shop", member, 1h);
  const std::vector<Lease> leases = store.acquire(group, 1, partition, 1h);
  EXPECT_EQ(leases.size(), 1u);
  admin.call("auth/user/changepw", {{"name", "shop"}, {"password", "s\"é"}});  // which ends the user's tokens
  EXPECT_EQ(store.renew(group, 1, 1h), leases);
  store.release(group, leases);
  EXPECT_EQ(store.leases(group).size(), 0u);
  store.heartbeat("shop", member, 1h);

  const auto refusal = [](const EtcdOptions& options) {
    return error_of([&] { EtcdLeaseStore(options).members("shop"); });
  };
  EXPECT_HAS(refusal(as("", "")), "no user and password were given");
  EXPECT_HAS(refusal(as("shop", "wrong")), "invalid user ID or password");
  EXPECT_HAS(refusal(as("shop", "s\"é", "named")), "no common name");
  EtcdOptions elsewhere = as("shop", "s\"é");
  elsewhere.prefix = "/other/";
  EXPECT_HAS(refusal(elsewhere), "permission denied");

  admin.call("auth/disable", nlohmann::json::object());
  EXPECT_EQ(store.members("shop"), std::vector{member});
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
