// The welcome's token, and TLS.
#include <fstream>

#include "multiplexer/endpoint.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

TEST(Token, OnlyTheRightOneGetsIn) {
  // The SHA-256 of "abc".
  Cluster cluster(R"(peer { type: 201 name: "CLIENT"
    token_sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" })");
  EXPECT_NO_THROW(FakePeer(cluster, kClient, {.token = "abc"}));
  EXPECT_THROW(FakePeer(cluster, kClient, {.token = "abd"}), NotConnected);
  EXPECT_THROW(FakePeer(cluster, kClient), NotConnected);
}

class Tls : public ::testing::Test {
 protected:
  // With no `issuer`, a certificate that is its own authority.
  void certify(const std::string& name, const std::string& alternative_names, const std::string& issuer = {}) {
    std::vector<std::string> command = {"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes"};
    command.insert(command.end(), {"-subj", "/CN=" + name, "-addext", "subjectAltName=" + alternative_names, "-out",
                                   file(name + ".pem"), "-keyout", file(name + ".key")});
    if (!issuer.empty()) command.insert(command.end(), {"-CA", file(issuer + ".pem"), "-CAkey", file(issuer + ".key")});
    ASSERT_EQ(Process(command).wait(), 0);
  }

  void start_broker(std::vector<std::string> flags = {}, const std::string& issuer = {}) {
    certify("broker", "DNS:localhost", issuer);
    certify("stranger", "DNS:localhost");
    flags.insert(flags.end(), {"--tls-address", "127.0.0.1:0", "--tls-port-file", file("port"), "--tls-certificate",
                               file("broker.pem"), "--tls-key", file("broker.key")});
    cluster.emplace(ClusterOptions{.rules = kRules, .flags = flags});
    std::string endpoint;
    std::ifstream(file("port")) >> endpoint;
    port = parse_endpoint(endpoint).second;
  }

  // Empty when it connects.
  std::string error_of(const std::string& host, const std::optional<TlsOptions>& tls) const {
    SyncClient client(kClient, {.tls = tls});
    client.connect(host, port, kPatience);
    return client.connection_error(host, port);
  }

  std::string file(const std::string& name) const { return folder.path() / name; }

  TemporaryFolder folder;
  std::optional<Cluster> cluster;
  std::uint16_t port = 0;
};

TEST_F(Tls, MessagesOfEverySizeCrossItThroughAFullSocket) {
  start_broker();
  const ClientOptions options{.tls = TlsOptions{.ca_file = file("broker.pem")}};
  FakePeer consumer({Cluster::Address("localhost", port)}, kConsumer, options);
  AnyClient producer(true, kClient, options);
  ASSERT_TRUE(producer.connect({"localhost", port}));
  std::vector<std::string> sent = numbered(2000);
  sent[1] = plug_payload();
  for (std::size_t size = 16'300; size < 16'400; ++size) sent.emplace_back(size, 'x');
  cluster->freeze(0);
  for (const std::string& payload : sent) producer.post(make(kEvent, payload));
  cluster->thaw(0);
  producer->shutdown(kForever);
  EXPECT_TRUE(payloads_of(consumer.wait_for(sent.size())) == sent);
}

TEST_F(Tls, TheBrokerMustBeTrustedAndBearTheName) {
  start_broker();
  EXPECT_THAT(error_of("127.0.0.1", TlsOptions{.ca_file = file("broker.pem")}), HasSubstr("IP address mismatch"));
  EXPECT_THAT(error_of("localhost", TlsOptions{.ca_file = file("broker.pem"), .server_name = "other"}),
              HasSubstr("hostname mismatch"));
  EXPECT_EQ(error_of("127.0.0.1", TlsOptions{.ca_file = file("broker.pem"), .server_name = "localhost"}), "");
  EXPECT_THAT(error_of("localhost", TlsOptions{.ca_file = file("stranger.pem")}), HasSubstr("verify failed"));
  EXPECT_THAT(error_of("localhost", TlsOptions()), HasSubstr("verify failed"));
  EXPECT_NE(error_of("localhost", std::nullopt), "");
  EXPECT_EQ(error_of("dns+localhost", TlsOptions{.ca_file = file("broker.pem")}), "");
}

TEST_F(Tls, AClientCertificateIsShownToABrokerThatAsks) {
  certify("client", "DNS:client");
  start_broker({"--tls-client-ca", file("client.pem")});
  const auto as = [&](const std::string& name) {
    return TlsOptions{file("broker.pem"), file(name + ".pem"), file(name + ".key")};
  };
  EXPECT_EQ(error_of("localhost", as("client")), "");
  EXPECT_THAT(error_of("localhost", as("stranger")), HasSubstr("TLS"));
  EXPECT_THAT(error_of("localhost", TlsOptions{.ca_file = file("broker.pem")}), HasSubstr("TLS"));
}

TEST_F(Tls, AFileThatCannotBeUsedIsRefusedByTheConstructor) {
  certify("one", "DNS:one");
  certify("two", "DNS:two");
  const TlsOptions bad[] = {{.ca_file = file("missing.pem")},
                            {.certificate_file = file("one.pem")},
                            {.certificate_file = file("one.pem"), .key_file = file("two.key")}};
  for (const TlsOptions& tls : bad) EXPECT_THROW(SyncClient(kClient, {.tls = tls}), std::invalid_argument);
}

TEST_F(Tls, RenewedFilesAreUsedByTheNextConnection) {
  certify("client", "DNS:client");
  start_broker({"--tls-client-ca", file("client.pem")});
  SyncClient client(kClient, {.tls = TlsOptions{file("broker.pem"), file("stranger.pem"), file("stranger.key")}});
  EXPECT_FALSE(client.connect("localhost", port, kPatience).connected());
  for (const std::string ending : {".pem", ".key"})
    std::filesystem::rename(file("client" + ending), file("stranger" + ending));
  EXPECT_TRUE(client.connect("localhost", port, kPatience).connected());
}

TEST_F(Tls, ANameMayEndInADotAndTheAuthorityMayBeAnIntermediate) {
  certify("root", "DNS:root");
  certify("intermediate", "DNS:intermediate", "root");
  start_broker({}, "intermediate");
  SyncClient client(kClient, {.tls = TlsOptions{.ca_file = file("intermediate.pem")},
                              .resolver = [](const std::string&) { return std::vector<std::string>{"127.0.0.1"}; }});
  client.connect("localhost.", port, kPatience);
  EXPECT_EQ(client.connection_error("localhost.", port), "");
}

}  // namespace
}  // namespace sdk_test
