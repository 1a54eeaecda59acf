// Who gets in, what they may send, and what a reload takes away.
#include <fmt/core.h>

#include "control/log/log.h"
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

// What sha256sum prints for "abc" and for nothing.
constexpr char kAbcDigest[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
constexpr char kEmptyDigest[] = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

std::string limit_clients(const std::string& fields) {
  return rules_with(R"(name: "CLIENT")", R"(name: "CLIENT" )" + fields);
}

std::string token_field(const char* digest) { return fmt::format("token_sha256: '{}' ", digest); }

// Anybody else must be closed without a byte.
bool gets_in(Rig& rig, std::uint32_t type, const Joining& joining) {
  Client& client = rig.knock(type, joining);
  rig.settle();
  EXPECT_EQ(client.socket.closed, client.socket.output.empty());
  return !client.socket.closed;
}

TEST(Access, AllowFromLetsInItsBlocksAndLeavesOtherTypesOpen) {
  Rig rig(limit_clients("allow_from: '10.1.0.0/16' allow_from: 'fd00::/8' allow_from: '192.0.2.7'"));
  for (const char* const from : {"10.1.0.0", "10.1.255.255", "::ffff:10.1.2.3", "fd12::1", "192.0.2.7"}) {
    EXPECT_TRUE(gets_in(rig, kClient, {.from = from})) << from;
  }
  for (const char* const from : {"10.2.0.0", "10.0.255.255", "127.0.0.1", "fe00::1", "192.0.2.6", "::10.1.2.3"}) {
    EXPECT_FALSE(gets_in(rig, kClient, {.from = from})) << from;
  }
  EXPECT_TRUE(gets_in(rig, kWorker, {.from = "10.2.0.0"}));
}

TEST(Access, ATokenMustHashToOneOfTheDigests) {
  Rig rig(limit_clients(token_field(std::string(64, 'F').c_str()) + token_field(kAbcDigest)));
  EXPECT_TRUE(gets_in(rig, kClient, {.welcome = "token: 'abc'"}));
  for (const char* const token : {"", "ab", "abc\\0", "ABC", kAbcDigest}) {
    EXPECT_FALSE(gets_in(rig, kClient, {.welcome = fmt::format("token: '{}'", token)})) << token;
  }
}

TEST(Access, NoTokenIsNotAnEmptyToken) {
  Rig rig(limit_clients(token_field(kEmptyDigest)));
  EXPECT_FALSE(gets_in(rig, kClient, {}));
}

TEST(Access, AddressAndTokenAreBothNeeded) {
  Rig rig(limit_clients("allow_from: '10.0.0.0/8' " + token_field(kAbcDigest)));
  EXPECT_FALSE(gets_in(rig, kClient, {.from = "10.0.0.1"}));
  EXPECT_FALSE(gets_in(rig, kClient, {.welcome = "token: 'abc'"}));
  EXPECT_TRUE(gets_in(rig, kClient, {.from = "10.0.0.1", .welcome = "token: 'abc'"}));
}

TEST(Access, TheLogNamesTheCauseAndNeverAToken) {
  testing::internal::CaptureStderr();
  {
    const log::Session session("test", {.verbosity = "debug"});
    Rig rig(limit_clients(token_field(kAbcDigest)));
    gets_in(rig, kClient, {.welcome = "token: 'hunter2'"});
    gets_in(rig, kWorker, {.welcome = "token: 'hunter2'"});
    rig.reload(limit_clients(token_field(kEmptyDigest)));
  }
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_NE(text.find("its token is not one of CLIENT"), std::string::npos) << text;
  for (const char* const secret : {"hunter2", kAbcDigest, kEmptyDigest})
    EXPECT_EQ(text.find(secret), std::string::npos);
}

TEST(Access, AStrangerRoutesNothingReplacesNobodyAndKeepsNoWorkerBusy) {
  Rig rig(limit_clients(token_field(kAbcDigest)));
  Client& worker = rig.join(kWorker);
  Client& holder = rig.join(kClient, {.welcome = "token: 'abc'"});
  rig.freeze(rig.worker(control::Lane::kSmallFilters));
  Client& stranger = rig.knock(kClient, {.id = holder.id, .welcome = "key_filter { type: 200 pattern: 'a.*' }"});
  stranger.send(kToAnyWorker);
  rig.settle();
  EXPECT_TRUE(stranger.socket.closed);
  EXPECT_FALSE(holder.socket.closed);
  EXPECT_EQ(worker.take_ids(), Ids{});
}

TEST(Access, MaySendHoldsByRuleByAddressAndByOverride) {
  Rig rig(limit_clients("may_send: 'WORK'"));
  Client& client = rig.join(kClient);
  Client& worker = rig.join(kWorker);
  const auto first = client.send(kToAnyWorker);
  client.send(kToAllWorkers);
  client.send(addressed(worker, kToAllWorkers));
  client.send(addressed(worker, 999));
  client.send_text("type: 201 override_rrules { peer_type: 101 }");
  const auto last = client.send(addressed(worker, kToAnyWorker));
  rig.settle();
  EXPECT_EQ(worker.take_ids(), (Ids{first, last}));
  EXPECT_EQ(client.take(message_type::kDeliveryError).size(), 4U);
  EXPECT_EQ(rig.drops(DropReason::kForbidden), 4U);

  client.send(addressed(worker, message_type::kPing));
  rig.settle();
  EXPECT_EQ(worker.take(message_type::kPing).size(), 1U) << "the protocol's own types need no right";
}

TEST(Access, ASenderMustBeItsConnectionsIdOnceAnyTypeIsLimited) {
  Rig rig(kRules);
  Client& poser = rig.join(kHoarder);
  Client& victim = rig.join(kHoarder);
  Client& worker = rig.join(kWorker);
  const auto pose = [&](std::uint64_t as) { return poser.send_text(fmt::format("type: 200 sender: {}", as)); };
  const auto while_open = pose(victim.id);
  rig.settle();
  rig.reload(limit_clients("may_send: 'WORK'"));
  const auto honest = pose(poser.id);
  pose(victim.id);
  pose(0);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), (Ids{while_open, honest}));
  EXPECT_EQ(rig.drops(DropReason::kForbidden), 2U);
  EXPECT_TRUE(victim.take().empty());
}

TEST(Access, ABatchCannotSmuggleAnotherSenderOrType) {
  Rig rig(limit_clients("may_send: 'WORK'"));
  Client& client = rig.join(kClient);
  Client& worker = rig.join(kWorker);
  const auto send_batch = [&](std::uint32_t type, std::uint64_t sender) {
    Message record = make_message(type);
    record.set_sender(sender);
    multiplexer::MessageBatch batch;
    batch.add_message(record.SerializeAsString());
    Message message;
    message.set_type(kToAnyWorker);
    message.set_batch(batch.SerializeAsString());
    return client.send(message);
  };
  const auto honest = send_batch(kToAnyWorker, client.id);
  send_batch(kToAllWorkers, client.id);
  send_batch(kToAnyWorker, worker.id);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), Ids{honest});
  EXPECT_EQ(rig.drops(DropReason::kForbidden), 2U);
}

TEST(Access, AConnectionIsReplacedOnlyByOneOfItsType) {
  Rig rig(limit_clients("may_send: 'WORK'"));
  Client& holder = rig.join(kWorker);
  EXPECT_FALSE(gets_in(rig, kHoarder, {.id = holder.id}));
  EXPECT_FALSE(holder.socket.closed);
  EXPECT_TRUE(gets_in(rig, kWorker, {.id = holder.id}));
  EXPECT_TRUE(holder.socket.closed);
}

TEST(Access, AnotherHostTakesAnIdOnlyFromADeadSocket) {
  Rig rig(kRules, {.shards = 2});
  Client& holder = rig.join(kClient, {.from = "10.0.0.1"});
  const Joining rival{.shard = 1, .id = holder.id, .from = "10.0.0.2"};
  EXPECT_FALSE(gets_in(rig, kClient, rival));
  holder.socket.reset = holder.socket.paused = true;  // dead, and the broker has not read that yet
  EXPECT_TRUE(gets_in(rig, kClient, rival));
  EXPECT_EQ(rig.closes(CloseReason::kReplaced), 1U);
}

TEST(Access, ControllersComeFromLoopbackUnlessTheFileSaysOtherwise) {
  Rig rig(kRules, {}, {.allows_taps = true});
  for (const std::uint32_t type : {proto::peer_type::kRulesController, proto::peer_type::kRecordingController}) {
    rig.reload(kRules);
    Client& remote = rig.join(type, {.from = "10.0.0.1"});
    rig.reload(limit_clients("may_send: 'WORK'"));
    EXPECT_TRUE(remote.socket.closed);
    EXPECT_FALSE(gets_in(rig, type, {.from = "10.0.0.1"}));
    EXPECT_TRUE(gets_in(rig, type, {.from = "::1"}));
    rig.reload(kRules + fmt::format("peer {{ type: {} name: 'OPERATOR' allow_from: '10.0.0.0/8' }}", type));
    EXPECT_TRUE(gets_in(rig, type, {.from = "10.0.0.1"}));
    EXPECT_FALSE(gets_in(rig, type, {.from = "127.0.0.1"}));
  }
}

const std::string kSystemEntries = R"(
  peer { type: 3 name: "RECORDING_CONTROLLER" } peer { type: 4 name: "RULES_CONTROLLER" }
  peer { type: 108 name: "LOG_STREAMER" } peer { type: 111 name: "LOG_RECEIVER_EXAMPLE" }
  type { type: 115 name: "LOGS_STREAM" to { peer: "LOG_RECEIVER_EXAMPLE" whom: ALL } })";

TEST(SystemTypes, ComeFromLoopbackOnlyOnceTheFileLimitsAccess) {
  Rig rig(kRules, {}, {.allows_taps = true});
  for (const std::uint32_t type : {3, 4, 108, 111}) {
    rig.reload(kRules + kSystemEntries);
    Client& remote = rig.join(type, {.from = "10.0.0.1"});
    Client& local = rig.join(type);
    rig.reload(limit_clients(token_field(kAbcDigest)) + kSystemEntries);
    EXPECT_TRUE(remote.socket.closed && !local.socket.closed) << type;
    EXPECT_FALSE(gets_in(rig, type, {.from = "10.0.0.1"})) << type;
    EXPECT_TRUE(gets_in(rig, type, {.from = "::1"})) << type;
  }
}

TEST(SystemTypes, SendOnlyTheirOwnTypes) {
  Rig rig(limit_clients(token_field(kAbcDigest)) + kSystemEntries, {}, {.allows_taps = true});
  Client& guarded = rig.join(kClient, {.welcome = "token: 'abc'"});
  std::uint64_t forbidden = 0;
  for (const std::uint32_t peer_type : {3, 4, 108, 111}) {
    Client& peer = rig.join(peer_type);
    for (const std::uint32_t type : {kToAnyWorker, 9999U, message_type::kDeviceRequest, message_type::kDeliveryError}) {
      peer.send(addressed(guarded, type));
      ++forbidden;
    }
    peer.send(message_type::kLogsStream);
    forbidden += peer_type == 108 ? 0 : 1;
    rig.settle();
  }
  EXPECT_EQ(guarded.socket.output, "");
  EXPECT_EQ(rig.drops(DropReason::kForbidden), forbidden);
}

TEST(SystemTypes, AnAccessFieldOfTheirOwnReplacesBothLimits) {
  Rig rig(kRules + rules_with("type: 108", "type: 108 allow_from: '10.0.0.0/8'", kSystemEntries));
  Client& worker = rig.join(kWorker);
  const auto id = rig.join(108, {.from = "10.0.0.1"}).send(kToAnyWorker);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), Ids{id});
}

TEST(SystemTypes, OneThatHasSentOtherTypesIsClosedWhenAccessIsLimited) {
  Rig rig(kRules + kSystemEntries);
  Client& streamer = rig.join(108);
  Client& other = rig.join(108);
  streamer.send(message_type::kLogsStream);
  other.send(kToAnyWorker);
  rig.settle();
  rig.reload(limit_clients(token_field(kAbcDigest)) + kSystemEntries);
  EXPECT_TRUE(other.socket.closed && !streamer.socket.closed);
}

TEST(Access, AnOrdinaryPeerMayNeitherReloadNorTap) {
  Rig rig(limit_clients("may_send: 'WORK'"), {}, {.allows_taps = true});
  Client& worker = rig.join(kWorker);
  worker.send(message_type::kRulesControl, from_text<multiplexer::RulesControl>("action: RELOAD").SerializeAsString());
  rig.settle();
  EXPECT_TRUE(take_one<multiplexer::RulesStatus>(worker, message_type::kRulesStatus).has_error());
  worker.send(message_type::kRecordingControl,
              from_text<multiplexer::RecordingControl>("action: TAP").SerializeAsString());
  rig.settle();
  const auto status = take_one<multiplexer::RecordingStatus>(worker, message_type::kRecordingStatus);
  EXPECT_TRUE(status.has_error());
  EXPECT_EQ(status.taps(), 0U);
}

TEST(Revocation, EndsThoseWhoseAddressOrTokenIsNoLongerListed) {
  Rig rig(kRules, {.shards = 2});
  Client& good = rig.join(kClient, {.from = "10.0.0.1", .welcome = "token: 'abc'"});
  Client& wrong_address = rig.join(kClient, {.shard = 1, .welcome = "token: 'abc'"});
  Client& wrong_token = rig.join(kClient, {.from = "10.0.0.1", .welcome = "token: 'old'"});
  rig.reload(limit_clients("allow_from: '10.0.0.0/8' " + token_field(kAbcDigest)));
  EXPECT_FALSE(good.socket.closed);
  EXPECT_TRUE(wrong_address.socket.closed && wrong_token.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kAccessRevoked), 2U);
}

TEST(Revocation, EndsOnlyThoseWhoHaveSentATypeThatIsNoLongerTheirs) {
  Rig rig(limit_clients("may_send: 'WORK' may_send: 'EVENT'"), {.shards = 2});
  Client& used = rig.join(kClient, {.shard = 1});
  Client& unused = rig.join(kClient);
  used.send(kToAllWorkers);
  unused.send(kToAnyWorker);
  rig.settle();
  rig.reload(limit_clients("may_send: 'WORK'"));
  EXPECT_TRUE(used.socket.closed);
  EXPECT_FALSE(unused.socket.closed);
  unused.send(kToAllWorkers);
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kForbidden), 1U);
}

TEST(Revocation, ReachesAWelcomeWhoseFiltersAreStillBeingCompiled) {
  Rig rig(kRules);
  rig.freeze(rig.worker(control::Lane::kSmallFilters));
  Client& client = rig.knock(kClient, {.welcome = "key_filter { type: 200 pattern: 'a.*' }"});
  rig.settle();
  rig.reload(limit_clients(token_field(kAbcDigest)));
  rig.thaw(rig.worker(control::Lane::kSmallFilters));
  rig.settle();
  EXPECT_TRUE(client.socket.closed);
  EXPECT_EQ(client.socket.output, "");
}

TEST(Revocation, EndsATapThatAnOrdinaryPeerBeganWhileAllWasOpen) {
  Rig rig(kRules, {}, {.allows_taps = true});
  Client& tapper = rig.join(kHoarder);
  tapper.send(message_type::kRecordingControl,
              from_text<multiplexer::RecordingControl>("action: TAP").SerializeAsString());
  rig.settle();
  rig.reload(limit_clients("may_send: 'WORK'"));
  EXPECT_TRUE(tapper.socket.closed);
}

TEST(Revocation, APeerWhoseTypeIsRemovedStaysButNoNewOneGetsIn) {
  Rig rig(limit_clients("may_send: 'WORK'"));
  Client& passive = rig.join(kPassive);
  rig.reload(rules_with(R"(type: 103 name: "PASSIVE")", R"(type: 106 name: "OTHER")", rig.rules_file));
  EXPECT_FALSE(passive.socket.closed);
  EXPECT_FALSE(gets_in(rig, kPassive, {}));
}

}  // namespace
}  // namespace mx::rig
