// The welcome's token, and TLS.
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

}  // namespace
}  // namespace sdk_test
