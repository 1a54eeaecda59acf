// The limits of docs/reliability.md but --max-memory: what is just within each is taken, and what passes it refused.
#include <fmt/core.h>

#include "proto/frame.h"
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

std::string header_for(std::size_t body_bytes) {
  const proto::FrameHeader header{static_cast<std::uint32_t>(body_bytes), 0};
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

TEST(MaxConnections, TheOldestUnwelcomedMakesWay) {
  Rig rig(kRules, {.shards = 2}, {.max_connections = 3});
  Client& peer = rig.join(kClient);
  Client& oldest = rig.connect({.shard = 1});
  rig.settle();
  Client& younger = rig.connect();
  rig.settle();
  rig.join(kClient);
  EXPECT_TRUE(oldest.socket.closed);
  EXPECT_FALSE(peer.socket.closed || younger.socket.closed);
  EXPECT_EQ(rig.closes(CloseReason::kConnectionLimit), 1U);
}

TEST(MaxConnections, WhenAllAreWelcomedTheNewcomerIsClosedUntilOneLeaves) {
  Rig rig(kRules, {}, {.max_connections = 2});
  Client& first = rig.join(kClient);
  Client& second = rig.join(kClient);
  Client& third = rig.knock(kClient, {.id = first.id});
  rig.settle();
  EXPECT_TRUE(third.socket.closed);
  EXPECT_FALSE(first.socket.closed);
  second.socket.input_ended = true;
  rig.settle();
  EXPECT_FALSE(rig.join(kClient).socket.closed);
}

TEST(MaxConnections, NearTheDescriptorLimitThoseWithoutAWelcomeGoAfterASecond) {
  Rig rig(kRules, {}, {.crowded_from_connections = 2});
  Client& peer = rig.join(kClient);
  rig.advance(500ms);
  for (int index = 0; index < 3; ++index) rig.connect();
  rig.advance(900ms);
  EXPECT_EQ(rig.closes(CloseReason::kConnectionLimit), 0U);
  rig.advance(1s);
  EXPECT_EQ(rig.closes(CloseReason::kConnectionLimit), 2U);
  EXPECT_FALSE(peer.socket.closed);
}

TEST(MaxMessageSize, ALongerFrameClosesAtItsHeaderAndThoseBeforeItArrive) {
  Rig rig(kRules, {.max_message_bytes = 1000});
  Client& worker = rig.join(kWorker);
  Client& sender = rig.join(kClient);
  const std::size_t start = sender.socket.input.size();
  const Ids ids = sender.send_many(kToAnyWorker, 1, 989);
  ASSERT_EQ(sender.socket.input.size() - start, proto::kHeaderBytes + 1000);
  sender.socket.input += header_for(1001);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_EQ(rig.closes(CloseReason::kFrameTooLong), 1U);
}

TEST(Limits, AWelcomeOver16MiBIsRefusedAtItsHeader) {
  Rig rig(kRules);
  Client& within = rig.connect();
  Client& beyond = rig.connect();
  within.socket.input = header_for(16 * kMiB);
  beyond.socket.input = header_for(16 * kMiB + 1);
  rig.settle();
  EXPECT_FALSE(within.socket.closed);
  EXPECT_TRUE(beyond.socket.closed);
}

class StatedLimits : public testing::Test {
 protected:
  // The error, which is empty when it was taken.
  std::string ask(const std::string& peer_control) {
    peer.send(message_type::kPeerControl, peer_control);
    rig.settle();
    return take_one<multiplexer::PeerStatus>(peer, message_type::kPeerStatus).error();
  }

  std::string ask_for_filters(int filters, int patterns_each, const std::string& pattern) {
    multiplexer::PeerControl control;
    control.mutable_routing();
    for (int index = 0; index < filters; ++index) {
      multiplexer::KeyFilter& filter = *control.add_key_filter();
      filter.set_type(100 + index);
      while (filter.pattern_size() < patterns_each) filter.add_pattern(pattern);
    }
    return ask(control.SerializeAsString());
  }

  bool is_routed(const Message& message) {
    const auto id = peer.send(message);
    rig.settle();
    return peer.take_ids() == Ids{id};
  }

  Rig rig{kRules};
  Client& peer = rig.join(kWorker);
};

TEST_F(StatedLimits, PatternsOfAPeer) {
  EXPECT_EQ(ask_for_filters(2, 25'000, "k"), "");
  EXPECT_EQ(ask_for_filters(1, 50'001, "k"), "a peer may have 50000 key patterns at most");
  EXPECT_EQ(ask_for_filters(1, 200'000, ""), "a peer may have 50000 key patterns at most");
}

TEST_F(StatedLimits, FiltersOfAPeer) {
  EXPECT_EQ(ask_for_filters(4096, 1, "k"), "");
  EXPECT_EQ(ask_for_filters(4097, 1, "k"), "a peer may have 4096 key filters at most");
}

TEST_F(StatedLimits, BytesOfAPattern) {
  EXPECT_EQ(ask_for_filters(1, 1, std::string(1024, 'k')), "");
  EXPECT_EQ(ask_for_filters(1, 1, std::string(1025, 'k')), "the key filter for type 100 has a pattern over 1024 bytes");
}

TEST_F(StatedLimits, MemoryOfAPeersPatterns) {
  EXPECT_EQ(ask_for_filters(1000, 1, "[a-z]{200}"), "");
  EXPECT_NE(ask_for_filters(3000, 1, "[a-z]{200}").find("they may take 131072 KiB"), std::string::npos);
}

TEST_F(StatedLimits, BytesOfAControlRequest) {
  EXPECT_EQ(ask(std::string(16 * kMiB + 1, 'x')), "a request may have 16 MiB");
  EXPECT_TRUE(is_routed(make_message(kToAnyWorker)));
}

TEST_F(StatedLimits, BytesOfAKey) {
  EXPECT_TRUE(is_routed(keyed(kToAnyWorker, std::string(256, 'k'))));
  EXPECT_FALSE(is_routed(keyed(kToAnyWorker, std::string(257, 'k'))));
  EXPECT_EQ(rig.drops(DropReason::kKeyTooLong), 1U);
}

TEST_F(StatedLimits, OverrideRulesOfAMessage) {
  Message message = from_text<Message>("type: 200 override_rrules { peer_type: 101 }");
  while (message.override_rrules_size() < 64) message.add_override_rrules()->set_report_delivery_error(false);
  EXPECT_TRUE(is_routed(message));
  message.add_override_rrules();
  peer.send(message);
  rig.settle();
  EXPECT_EQ(peer.take(message_type::kDeliveryError).size(), 1U);
  EXPECT_EQ(rig.drops(DropReason::kProtocolError), 1U);
}

TEST_F(StatedLimits, BytesOfAnOverrideRule) {
  Message message = from_text<Message>("type: 200 override_rrules { peer_type: 101 }");
  message.mutable_override_rrules(0)->set_peer(std::string(4000, 'p'));
  EXPECT_TRUE(is_routed(message));
  message.mutable_override_rrules(0)->set_peer(std::string(4096, 'p'));
  EXPECT_FALSE(is_routed(message));
  EXPECT_EQ(rig.drops(DropReason::kProtocolError), 1U);
}

TEST_F(StatedLimits, Nesting) {
  const auto send_nested = [&](std::size_t depth) {
    constexpr char kStartOfGroup15 = 0x7B;
    constexpr char kEndOfGroup15 = 0x7C;
    peer.socket.input += proto::make_frame(make_message(kToAnyWorker).SerializeAsString() +
                                           std::string(depth, kStartOfGroup15) + std::string(depth, kEndOfGroup15));
    rig.settle();
  };
  send_nested(100);
  EXPECT_EQ(peer.take(kToAnyWorker).size(), 1U);
  send_nested(101);
  EXPECT_EQ(rig.closes(CloseReason::kBadMessage), 1U);
}

TEST_F(StatedLimits, RecordsOfABatchForALegacyPeer) {
  Client& legacy = rig.join(kHoarder, {.dialect = proto::Dialect::kLegacy});
  for (const int records : {1024, 1025}) {
    multiplexer::MessageBatch batch;
    while (batch.message_size() < records) batch.add_message(make_message(kToAllHoarders).SerializeAsString());
    Message message = make_message(kToAllHoarders);
    message.set_batch(batch.SerializeAsString());
    peer.send(message);
  }
  rig.settle();
  EXPECT_EQ(legacy.take_ids().size(), 1024U);
  EXPECT_EQ(rig.drops(DropReason::kProtocolError), 1025U);
}

TEST_F(StatedLimits, BytesOfTheRulesFileAndPartitions) {
  const auto reload = [&](std::string rules) {
    rig.rules_file = std::move(rules);
    std::string error = "no answer";
    rig.controller.reload_rules([&](const multiplexer::RulesStatus& status) { error = status.error(); });
    rig.settle();
    return error;
  };
  EXPECT_EQ(reload(rules_with("partitions: 24", "partitions: 65536")), "");
  EXPECT_TRUE(reload(rules_with("partitions: 24", "partitions: 65537")).ends_with("must be from 1 to 65536"));
  std::string padded = kRules;
  padded.resize(16 * kMiB, ' ');
  EXPECT_EQ(reload(padded), "");
  EXPECT_TRUE(reload(padded + ' ').ends_with("over the limit of 16 MiB"));
  EXPECT_TRUE(is_routed(make_message(kToAnyWorker)));
}

TEST(Limits, SixteenTaps) {
  Rig rig(kRules, {}, {.allows_taps = true});
  for (int index = 0; index < 17; ++index) {
    Client& tap = rig.join(proto::peer_type::kRecordingController);
    tap.send(message_type::kRecordingControl,
             from_text<multiplexer::RecordingControl>("action: TAP").SerializeAsString());
    rig.settle();
    EXPECT_EQ(take_one<multiplexer::RecordingStatus>(tap, message_type::kRecordingStatus).error(),
              index < 16 ? "" : "a broker takes 16 taps at most");
  }
}

TEST(Limits, RecordsThatTheControlThreadCannotTakeAreCountedAndRoutingGoesOn) {
  Rig rig(kRules, {}, {.allows_taps = true});
  Client& worker = rig.join(kWorker);
  rig.join(proto::peer_type::kRecordingController)
      .send(message_type::kRecordingControl,
            from_text<multiplexer::RecordingControl>("action: TAP").SerializeAsString());
  rig.settle();
  rig.freeze(rig.control_thread());
  const Ids ids = worker.send_many(kToAnyWorker, 40, kMiB);
  rig.settle();
  EXPECT_EQ(worker.take_ids(), ids);
  EXPECT_GE(rig.total(&ShardCounters::recording_dropped), 7U);
  EXPECT_LE(rig.shared.records.used_bytes(), 34 * std::int64_t{kMiB});
}

TEST(ControlRequests, AnExcessIsDelayedAndHoldsUpNobodyElse) {
  Rig rig(kRules);
  Client& eager = rig.join(kWorker);
  Client& calm = rig.join(kWorker);
  Ids asked;
  while (asked.size() < 1199) asked.push_back(eager.send_peer_control(""));
  Ids answered;
  const auto count_answers = [&] {
    for (const Message& status : eager.take(message_type::kPeerStatus)) answered.push_back(status.references());
    return answered.size();
  };
  rig.settle();
  EXPECT_EQ(count_answers(), 999U) << "the welcome was one of the thousand";
  calm.send_peer_control("");
  rig.settle();
  EXPECT_EQ(calm.take(message_type::kPeerStatus).size(), 1U);
  rig.advance(500ms);
  EXPECT_EQ(count_answers(), 1099U);
  rig.advance(500ms);
  count_answers();
  EXPECT_EQ(answered, asked);
}

TEST(ControlRequests, CompilingManyPatternsDelaysNeitherRoutingNorOtherWelcomes) {
  Rig rig(kRules);
  rig.freeze(rig.worker(control::Lane::kLargeFilters));
  std::string filter = "key_filter { type: 200";
  for (int index = 0; index < 1000; ++index) filter += fmt::format(" pattern: 'topic{}.*'", index);
  Client& heavy = rig.knock(kWorker, {.welcome = filter + " }"});
  Client& light = rig.join(kWorker, {.welcome = "key_filter { type: 200 pattern: 'a.*' }"});
  const Ids ids = light.send_many(kToAnyWorker, 2);
  rig.settle();
  EXPECT_EQ(light.take_ids(), ids);
  EXPECT_EQ(heavy.socket.output, "");
  rig.thaw(rig.worker(control::Lane::kLargeFilters));
  rig.settle();
  EXPECT_EQ(heavy.take(message_type::kWelcome).size(), 1U);
}

TEST(ControlRequests, AShortFilterThatIsSlowToCompileMakesWayForOthers) {
  Rig rig(kRules);
  rig.freeze(rig.worker(control::Lane::kLargeFilters));
  rig.clock.each_thread_reading = 2ms;
  Client& heavy = rig.knock(kWorker, {.welcome = "key_filter { type: 200 pattern: ['a+', 'b+', 'c+', 'd+'] }"});
  rig.join(kWorker, {.welcome = "key_filter { type: 200 pattern: 'a+' }"});
  EXPECT_EQ(heavy.socket.output, "");
  rig.thaw(rig.worker(control::Lane::kLargeFilters));
  rig.settle();
  EXPECT_EQ(heavy.take(message_type::kWelcome).size(), 1U);
}

TEST(ControlRequests, APeerMayLeaveWhileItsRequestIsWithAWorker) {
  Rig rig(kRules);
  Client& peer = rig.join(kWorker);
  rig.freeze(rig.worker(control::Lane::kSmallFilters));
  peer.send_peer_control("key_filter { type: 200 pattern: 'a.*' }");
  peer.socket.input_ended = true;
  rig.settle();
  Client& next = rig.join(kWorker, {.id = peer.id});
  rig.thaw(rig.worker(control::Lane::kSmallFilters));
  rig.settle();
  const auto id = next.send(keyed(kToAnyWorker, "b"));
  rig.advance(100ms);
  EXPECT_EQ(next.take_ids(), Ids{id});
  EXPECT_EQ(rig.shared.memory.used_bytes(), 0);
}

}  // namespace
}  // namespace mx::rig
