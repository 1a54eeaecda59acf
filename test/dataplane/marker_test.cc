// What a broker does for clients that keep order and time across several: markers, recipients, its clock, and signs of
// life.
#include "test/rig/sample.h"

namespace mx::rig {
namespace {

constexpr char kTakesMarkers[] = "takes_markers: true";

Ids consumers_named_to(Client& producer) {
  const auto status = take_one<multiplexer::MarkerStatus>(producer, message_type::kMarkerStatus);
  EXPECT_EQ(status.number(), 7U);
  return {status.consumers().begin(), status.consumers().end()};
}

Ids ids_from(const Client& producer, Client& consumer) {
  Ids ids;
  for (const Message& message : consumer.take()) {
    if (message.sender() == producer.id) ids.push_back(message.id());
  }
  return ids;
}

std::uint64_t send_marker(Client& producer, const Ids& addressees = {}) {
  multiplexer::Marker marker;
  marker.set_number(7);
  marker.mutable_addressees()->Add(addressees.begin(), addressees.end());
  return producer.send(message_type::kMarker, marker.SerializeAsString());
}

TEST(Marker, GoesBehindTheEventsToAllWhoMayHaveHadThemAndTakeMarkers) {
  Rig rig(kRules, {.shards = 2});
  Client& producer = rig.join(kClient);
  Client& paused = rig.join(kReader, {.shard = 1, .welcome = kTakesMarkers});
  Client& old = rig.join(kReader);
  Client& addressee = rig.join(kClient, {.welcome = kTakesMarkers});
  Client& unrelated = rig.join(kWorker, {.welcome = kTakesMarkers});
  paused.send(message_type::kFlowControl, "\x08\x01");
  rig.settle();
  const Ids events = producer.send_many(kToAllReaders, 3);
  const std::uint64_t marker = send_marker(producer, {addressee.id, addressee.id, 424242});
  rig.settle();
  EXPECT_EQ(consumers_named_to(producer), (Ids{paused.id, addressee.id}));
  EXPECT_EQ(ids_from(producer, paused), Ids());
  paused.send(message_type::kFlowControl);
  rig.settle();
  EXPECT_EQ(ids_from(producer, paused), events + Ids{marker});
  EXPECT_EQ(ids_from(producer, old), events);
  EXPECT_EQ(ids_from(producer, addressee), Ids{marker});
  EXPECT_EQ(ids_from(producer, unrelated), Ids());
}

TEST(Marker, PassesOverAFullPeer) {
  Rig rig(kRules);
  Client &producer = rig.join(kClient), &full = rig.join(kWorker, {.welcome = kTakesMarkers});
  fill(rig, producer, full);
  send_marker(producer);
  rig.settle();
  EXPECT_EQ(consumers_named_to(producer), Ids());
}

TEST(Marker, OneThatIsNotValidOrTooLargeIsDropped) {
  Rig rig(kRules);
  Client& producer = rig.join(kClient);
  producer.send(message_type::kMarker, "\xff");
  send_marker(producer, Ids(2 * proto::kMaxMarkerAddressees, 1));
  rig.settle();
  EXPECT_EQ(rig.drops(DropReason::kProtocolError), 2U);
  EXPECT_TRUE(producer.take().empty());
}

TEST(Recipients, AreNamedForEachBatchUnlessOnePeerWillDo) {
  Rig rig(kRules);
  Client& producer = rig.join(kClient, {.welcome = "names_recipients: true"});
  Client &reading = rig.join(kWorker), &full = rig.join(kWorker);
  fill(rig, producer, full);
  for (int count = 0; count < 3; ++count) producer.send_text("type: 200 batch: '' confirm: [1, 0]");
  rig.settle();
  EXPECT_EQ(take_one<multiplexer::Recipients>(producer, message_type::kRecipients).one_of_type(), kToAnyWorker);
  producer.send_text("type: 201 batch: '' confirm: [1, 0]");
  rig.settle();
  const auto named = take_one<multiplexer::Recipients>(producer, message_type::kRecipients);
  ASSERT_EQ(named.recipient_size(), 2);
  EXPECT_EQ((Ids{named.recipient(0).id(), named.recipient(1).id()}), (Ids{reading.id, full.id}));
}

TEST(ClockProbe, IsAnsweredAtOnceUnlessThePeerDoesNotRead) {
  Rig rig(kRules);
  Client& peer = rig.join(kClient, {.welcome = "heartbeat_ms: 3000"});
  peer.send(message_type::kHeartbeat, "\x08\x05");
  rig.settle();
  const auto answer = take_one<multiplexer::ClockProbe>(peer, message_type::kHeartbeat);
  EXPECT_EQ(answer.asked_at(), 5U);
  EXPECT_EQ(answer.clock_us(), static_cast<std::uint64_t>(rig.clock.time.time_since_epoch() / 1us));
  peer.stop_reading();
  for (int count = 0; count < 100; ++count) {
    peer.send(message_type::kHeartbeat, "\x08\x05");
    rig.settle();
  }
  peer.read_on();
  rig.advance(300ms);
  EXPECT_EQ(peer.take().size(), 1U);
}

TEST(SignsOfLife, ComeToAPassivePeerThatAskedWhileOneLongFrameArrives) {
  Rig rig(kRules);
  Client& peer = rig.join(kPassive, {.welcome = "heartbeat_ms: 250"});
  rig.advance(1s);
  peer.take();
  peer.socket.input += std::string("\x00\x00\x01\x00\x00\x00\x00\x00", 8);
  for (int step = 0; step < 20; ++step) {
    peer.socket.input += 'x';
    rig.advance(100ms);
  }
  EXPECT_GE(peer.take(message_type::kHeartbeat).size(), 6U);
}

}  // namespace
}  // namespace mx::rig
