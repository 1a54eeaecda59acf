// What only ThreadedClient has: the sink, callbacks, the waiting sends, the bound, and its shutdown.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <span>

#include "test/client/servers.h"

namespace sdk_test {
namespace {

using Result = ThreadedClient::Result;

class Threaded : public ::testing::Test {
 protected:
  void connect(ThreadedClient& client) { ASSERT_EQ(client.connect_all(cluster.addresses(), kPatience), 1U); }
  ThreadedClient::Callback keep_outcome() {
    return [this](const Result& result) { outcomes.add(result.outcome); };
  }

  Cluster cluster{kRules};
  Collected<ThreadedClient::Outcome> outcomes;
  Collected<unsigned> ends;
};

TEST_F(Threaded, ManyThreadsQueryAndSendAtOnce) {
  FakePeer backend(cluster, kBackend), consumer(cluster, kConsumer);
  backend.echo(kRequest, kReply);
  ThreadedClient client(kClient);
  connect(client);
  std::vector<std::jthread> threads;
  for (const std::string& name : numbered(4)) {
    threads.emplace_back([&, name] {
      for (const std::string& number : numbered(200)) {
        client.send(keyed(kEvent, name, number));
        client.query("", kRequest, keep_outcome(), kPatience);
        EXPECT_EQ(client.query(name + number, kRequest, kPatience).check().third->message(), name + number);
      }
    });
  }
  threads.clear();
  EXPECT_THAT(outcomes.await(800), Each(ThreadedClient::REPLIED));
  std::map<std::string, std::vector<std::string>> by_thread;
  for (const MultiplexerMessage& event : consumer.wait_for(800)) by_thread[event.key()].push_back(event.message());
  for (const auto& [name, payloads] : by_thread) EXPECT_EQ(payloads, numbered(200));
}

TEST_F(Threaded, AQueryWithAnEmptyCallbackIsStillDelivered) {
  FakePeer backend(cluster, kBackend);
  ThreadedClient client(kClient);
  connect(client);
  client.query("unheard", kRequest, ThreadedClient::Callback());
  EXPECT_EQ(backend.wait_for(1)[0].message(), "unheard");
}

TEST_F(Threaded, AQueryWaitsForAConnectionThatAnotherThreadMakes) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  ThreadedClient client(kClient);
  client.query("", kRequest, keep_outcome(), kForever);
  connect(client);
  EXPECT_THAT(outcomes.await(1), ElementsAre(ThreadedClient::REPLIED));
}

TEST_F(Threaded, ShutdownEndsEveryQueryAndLaterCallbacksRunOnTheCaller) {
  FakePeer mute(cluster, kBackend);
  ThreadedClient client(kClient);
  connect(client);
  client.query("", kRequest, keep_outcome(), kForever);
  std::jthread waiting([&] { outcomes.add(client.query("", kRequest, kForever).outcome); });
  mute.wait_for(2);
  client.shutdown();
  waiting.join();
  client.query("", kRequest, keep_outcome());
  EXPECT_EQ(outcomes.all(), std::vector(3, ThreadedClient::SHUT_DOWN));
  bool flushed = false;
  client.flush_all_with_callback(kForever, [&](bool all) { flushed = all; });
  EXPECT_TRUE(flushed);
  EXPECT_THROW(client.send(make(kEvent), kPatience), NotConnected);
}

TEST_F(Threaded, EverySendFormDelivers) {
  FakePeer consumer(cluster, kConsumer), backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  ThreadedClient client(kClient);
  connect(client);
  const ConnectionWrapper connection = client.query("", kRequest, kPatience).reply.second;
  const auto lane = std::make_shared<Lane>();
  std::size_t count = 0;
  const auto next = [&] { return make(kEvent, std::to_string(count++)); };
  const auto bytes = [&] { return client.new_message(kEvent, std::to_string(count++)).SerializeAsString(); };
  client.send(next());
  client.send(next(), lane);
  client.send(next(), nullptr, ends.adder());
  client.send(next(), connection, ends.adder());
  client.send_all(next(), ends.adder());
  ends.add(client.send(next(), kPatience));
  ends.add(client.send(next(), lane, kPatience));
  ends.add(client.send(next(), connection, kPatience));
  ends.add(client.send_all(next(), kPatience));
  client.send_serialized(bytes(), 1, kEvent, lane, kPatience, ends.adder());
  client.send_all_serialized(bytes(), 1, kEvent, kPatience, ends.adder());
  ends.add(client.send_serialized_and_wait(bytes(), 1, kEvent, true, kPatience));
  client.send_serialized_with_callback(bytes(), 1, kEvent, false, kPatience, ends.adder());
  client.send_serialized_and_notify(bytes(), 1, kEvent, false, kPatience,
                                    [&](unsigned written, bool not_connected) { ends.add(written && !not_connected); });
  const std::string last = std::to_string(count++);
  client.send_span(kEvent, std::as_bytes(std::span(last)));
  EXPECT_TRUE(client.flush_all(kPatience));
  EXPECT_EQ(ends.all(), std::vector<unsigned>(12, 1));
  EXPECT_EQ(payloads_of(consumer.wait_for(count)), numbered(count));
  EXPECT_EQ(client.query(make(kRequest), connection, kPatience).reply.second, connection);
}

TEST_F(Threaded, AWaitingSendSaysWhyItWroteNothing) {
  ThreadedClient client(kClient);
  const auto not_connected = [&](const std::string& payload, float timeout, const LanePtr& lane = nullptr) {
    bool flag = false;
    const std::string bytes = client.new_message(kToSlow, payload).SerializeAsString();
    EXPECT_EQ(client.send_serialized_and_wait(bytes, 1, kToSlow, false, timeout, lane, &flag), 0U);
    return flag;
  };
  EXPECT_TRUE(not_connected("", kBrief));
  connect(client);
  const auto pinned = std::make_shared<Lane>(true);
  EXPECT_FALSE(not_connected("", 0, pinned));
  cluster.freeze(0);
  EXPECT_FALSE(not_connected(plug_payload(), kBrief, pinned));
  cluster.kill(0);
  EXPECT_TRUE(not_connected("", kForever, pinned));
  EXPECT_THROW(client.send(make(kEvent), pinned), NotConnected);
}

TEST_F(Threaded, ConnectAllWaitsOnceAndADisconnectEndsAWaitingConnect) {
  Cluster frozen(kRules, 2);
  frozen.freeze(0);
  frozen.freeze(1);
  ThreadedClient client(kClient);
  connect(client);
  EXPECT_EQ(client.connect_all({frozen.address(0), cluster.address()}, kBrief), 1U);
  const std::jthread waiting([&] { EXPECT_FALSE(client.connect("127.0.0.1", frozen.address(1).second, kForever)); });
  EXPECT_TRUE(eventually([&] { return client.disconnect("127.0.0.1", frozen.address(1).second); }));
  client.disconnect("127.0.0.1", frozen.address(0).second);
}

TEST_F(Threaded, TheSinkKeepsWhatItIsGivenAndMayThrow) {
  Collected<IncomingMessage> kept;
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage& message) {
    kept.add(message);
    throw std::runtime_error("from the sink");
  });
  connect(consumer);
  for (const std::string& payload : numbered(3)) consumer.send(make(kEvent, payload));
  const auto came = kept.await(3);
  for (std::size_t index = 0; index < came.size(); ++index) {
    EXPECT_EQ(came[index].third->message(), std::to_string(index));
    EXPECT_EQ(came[index].first->id(), came[index].third->id());
  }
  EXPECT_TRUE(await_logged("the message sink threw: from the sink"));
}

TEST_F(Threaded, WithoutASinkAMessageIsLoggedAndDropped) {
  ThreadedClient consumer(kConsumer);
  connect(consumer);
  consumer.send(make(kEvent));
  EXPECT_TRUE(await_logged("there is no sink"));
}

TEST_F(Threaded, WithoutASinkAnUndeliveredMessageIsLoggedWithTheCause) {
  ThreadedClient producer(kClient);
  connect(producer);
  const MultiplexerMessage event = producer.new_message(kToNobody, "");
  producer.send(event);
  EXPECT_TRUE(await_logged("message " + std::to_string(event.id()) + " was not delivered: no peer of type 205"));
}

TEST_F(Threaded, OneThatRepliesAndIgnoresSearchesIsWarnedOnce) {
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) { backend.reply_view(request, "", kReply); });
  connect(backend);
  for (int count = 0; count < 2; ++count) EXPECT_FALSE(answers_search(cluster, backend.instance_id()));
  EXPECT_EQ(count_logged("ignores searches"), 0U);
  TestClient(cluster, kClient).query("", kRequest);
  EXPECT_FALSE(answers_search(cluster, backend.instance_id()));
  backend.shutdown();
  EXPECT_EQ(count_logged("ignores searches"), 1U);
}

TEST_F(Threaded, PingsAndSearchesNeverReachTheSink) {
  FakePeer backend(cluster, kBackend);
  backend.client().set_search_policy(nullptr);
  EXPECT_FALSE(answers_search(cluster, backend.instance_id()));
  backend.client().set_search_policy([]() -> bool { throw std::runtime_error("undecided"); });
  EXPECT_FALSE(answers_search(cluster, backend.instance_id()));
  backend.client().send(addressed(backend.instance_id(), kRequestReceived));
  backend.client().set_search_policy([] { return true; });
  EXPECT_TRUE(answers_search(cluster, backend.instance_id()));
  EXPECT_EQ(backend.count(), 0U);
}

TEST_F(Threaded, AForgottenQuerysLateReplyReachesTheSink) {
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  TestClient client(cluster, kClient);
  const std::uint64_t attempt = client.query("", kRequest).references();
  client.client().forget_finished_ids();
  backend.client().send_view({.type = kReply, .to = client.instance_id(), .references = attempt});
  EXPECT_EQ(client.wait_for(1)[0].references(), attempt);
}

TEST_F(Threaded, EveryCallbackMayMakeEveryCallThatDoesNotWait) {
  ThreadedClient client(kBackend);
  std::atomic<std::size_t> calls = 0;
  const auto call_everything = [&](auto&&...) {
    EXPECT_THROW(client.query("", kToNobody), std::logic_error);
    EXPECT_THROW(client.send(make(kToSlow), kPatience), std::logic_error);
    EXPECT_THROW(client.send_all(make(kToSlow), kPatience), std::logic_error);
    EXPECT_THROW(client.flush_all(), std::logic_error);
    EXPECT_THROW(client.connect("127.0.0.1", cluster.address().second), std::logic_error);
    EXPECT_THROW(client.disconnect("127.0.0.1", cluster.address().second), std::logic_error);
    EXPECT_THROW(client.routing_acknowledged(), std::logic_error);
    EXPECT_THROW(client.held_for_a_connection(), std::logic_error);
    client.query("", kToNobody, keep_outcome(), kPatience);
    client.send(make(kToSlow), nullptr, ends.adder());
    client.send_all(make(kToSlow), ends.adder());
    client.send_serialized_with_callback(client.new_message(kToSlow).SerializeAsString(), 1, kToSlow, false, kPatience,
                                         ends.adder());
    client.flush_all_with_callback(kPatience, [&](bool flushed) { ends.add(flushed); });
    client.set_routing(client.routing(), [&] { ends.add(1); });
    client.set_key_filters(client.key_filters());
    client.set_delivery(kOtherEvent, {.batch = true});
    client.clear_delivery(kOtherEvent);
    client.pause_receiving();
    client.resume_receiving();
    EXPECT_LE(client.connections_count() + client.dropped() + client.unconfirmed(), 2U);
    ++calls;
  };
  client.set_drop_observer(call_everything);
  client.send_view({.type = kEvent}, 0);
  client.set_connection_observer(call_everything);
  client.set_view_handler([&](const MessageView& request) {
    call_everything();
    client.reply_view(request, {}, kRequestReceived);
    client.reply_view(request, {}, kReply);
  });
  client.set_search_policy([&] { return call_everything(), false; });
  connect(client);
  client.query("", kRequest, call_everything, kPatience, nullptr, call_everything);
  client.send(make(kToSlow), nullptr, call_everything);
  client.flush_all_with_callback(kPatience, call_everything);
  client.set_routing(Routing(), call_everything);
  BackendForPacketSearch wanted;
  wanted.set_packet_type(kRequest);
  client.send(make(kSearch, wanted.SerializeAsString()));

  constexpr std::size_t kCallbacks = 9;
  EXPECT_EQ(outcomes.await(kCallbacks), std::vector(kCallbacks, ThreadedClient::FAILED));
  EXPECT_EQ(ends.await(5 * kCallbacks), std::vector<unsigned>(5 * kCallbacks, 1));
  client.set_connection_observer(nullptr);
  client.shutdown();
  EXPECT_EQ(calls, kCallbacks);
}

TEST_F(Threaded, ACallbackMayShutDownOrDestroyItsClient) {
  FakePeer consumer(cluster, kConsumer);
  auto client = std::make_shared<ThreadedClient>(kClient);
  connect(*client);
  client->send(make(kEvent, "0"), nullptr, [&](unsigned) {
    client->send(make(kEvent, "1"));
    client->shutdown();
  });
  EXPECT_EQ(payloads_of(consumer.wait_for(2)), numbered(2));
  client->shutdown();

  client = std::make_shared<ThreadedClient>(kClient);
  connect(*client);
  const std::weak_ptr<ThreadedClient> watched = client;
  auto in_sink = std::make_shared<int>();
  const std::weak_ptr<int> sink_alive = in_sink;
  client->set_view_handler([kept = std::move(in_sink)](const MessageView&) {});
  Gate gate;
  client->send(make(kEvent, "2"), nullptr, [&gate, last = client](unsigned) {
    gate.pass();
    last->send(make(kEvent, "3"));
  });
  client.reset();
  gate.open();
  EXPECT_EQ(payloads_of(consumer.wait_for(4)), numbered(4));
  EXPECT_TRUE(eventually([&] { return watched.expired() && sink_alive.expired(); }));
}

TEST_F(Threaded, AtItsBoundASendIsDroppedOrWaits) {
  FakePeer consumer(cluster, kConsumer);
  const MultiplexerMessage event = make(kEvent, std::string(1000, 'x'));
  AnyClient hasty(true, kClient, {.max_held_bytes = 2500, .wait_for_room = false});
  for (int count = 0; count < 3; ++count) hasty.post(event);
  EXPECT_THAT(hasty.drops.await(1), ElementsAre(DropReason::NO_ROOM));
  EXPECT_EQ(hasty->held_for_a_connection(), 2U);

  AnyClient patient(true, kClient, {.max_held_bytes = 2500});
  for (int count = 0; count < 3; ++count) patient.post(event, count < 2 ? kPatience : kBrief);
  EXPECT_EQ(patient->dropped(), 1U);
  const std::jthread flooding([&] {
    for (int count = 0; count < 998; ++count) patient.post(event, kForever);
  });
  EXPECT_EQ(patient->held_for_a_connection(), 2U);
  patient.connect_all(cluster);
  consumer.wait_for(1000);
  EXPECT_EQ(patient->dropped(), 1U);
}

TEST_F(Threaded, ClientsAreMovedAndNeverCopied) {
  static_assert(!std::is_copy_constructible_v<ThreadedClient> && !std::is_copy_constructible_v<SyncClient>);
  FakePeer consumer(cluster, kConsumer);
  std::vector<ThreadedClient> threaded;
  std::vector<SyncClient> sync;
  for (int count = 0; count < 3; ++count) {
    connect(threaded.emplace_back(kClient));
    sync.emplace_back(kClient).connect("127.0.0.1", cluster.address().second, kPatience);
  }
  threaded.erase(threaded.begin());
  sync.erase(sync.begin());
  EXPECT_TRUE(cluster.wait_for_peers(kClient, 4));
  for (ThreadedClient& client : threaded) client.send(make(kEvent));
  for (SyncClient& client : sync) client.queue(make(kEvent));
  threaded.clear();
  sync.clear();
  EXPECT_EQ(consumer.wait_for(4).size(), 4U);
}

TEST_F(Threaded, NoSendHeartbeatOrQueryWaitsForABusySink) {
  Cluster strict({.rules = kRules, .flags = {"--silence-timeout", "1"}});
  FakePeer consumer(strict, kConsumer, {.heartbeat_interval = 0.05F});
  consumer.echo(kOtherEvent, kReply);
  Gate gate;
  ThreadedClient client(kBackend, nullptr, {.heartbeat_interval = 0.05F});
  client.set_view_handler([&](const MessageView&) {
    for (int count = 0; count < 2; ++count) client.send(make(kEvent));
    gate.pass();
  });
  ASSERT_EQ(client.connect_all(strict.addresses(), kPatience), 1U);
  client.send(make(kRequest));
  consumer.wait_for(2);
  for (int count = 0; count < 2; ++count) client.send(make(kEvent));
  consumer.wait_for(4);
  client.send(make(kEvent, plug_payload()));
  consumer.wait_for(5);
  const FakePeer silent(strict, kSlowConsumer, {.heartbeat_interval = kForever});
  ASSERT_TRUE(strict.process().wait_for_log("unregistered connection id=" + std::to_string(silent.instance_id())));
  EXPECT_EQ(client.send(make(kEvent), kPatience), 1U);
  EXPECT_TRUE(client.flush_all(kPatience));
  EXPECT_EQ(client.query("", kOtherEvent, kPatience).outcome, ThreadedClient::REPLIED);
  EXPECT_THAT(strict.process().log(),
              ::testing::Not(HasSubstr("unregistered connection id=" + std::to_string(client.instance_id()))));
  gate.open();
}

TEST_F(Threaded, ASinksSendsPassTheBoundAndThenItGetsNoMoreUntilThereIsRoom) {
  FakePeer consumer(cluster, kConsumer);
  consumer.client().confirm_after_on_message(false);
  std::atomic<std::size_t> relayed = 0;
  ThreadedClient relay(kBackend, nullptr, {.max_held_bytes = 2500});
  relay.set_delivery(kEvent, {.confirm = true, .retry_after = 1000, .timeout = kForever});
  relay.set_view_handler([&](const MessageView&) {
    ++relayed;
    relay.send_span(kEvent, std::string(1000, 'x'));
  });
  connect(relay);
  TestClient producer(cluster, kClient);
  for (int count = 0; count < 10; ++count) producer.send("", kRequest);
  consumer.wait_for(3);
  EXPECT_FALSE(answers_search(cluster, relay.instance_id()));  // its PING came after them all
  EXPECT_EQ(relayed, 3U);
  for (std::size_t index = 0; index < 10; ++index) consumer.client().processed(consumer.wait_for(index + 1).at(index));
  EXPECT_EQ(relay.dropped(), 0U);
}

TEST(BusySink, AFewEventsBetweenLargeRepliesAreKeptThoughEachPinsABlock) {
  Cluster cluster(kRules);
  const std::string large(300 << 10, 'x');
  ThreadedClient backend(kBackend);
  backend.set_view_handler([&](const MessageView& request) {
    if (request.type != kRequest) return;
    backend.send_span(kEvent, request.payload);
    backend.reply_view(request, large, kReply);
  });
  Gate first;
  Collected<std::string> handled;
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage& event) {
    first.pass();
    handled.add(event.third->message());
  });
  for (ThreadedClient* client : {&backend, &consumer})
    client->connect("127.0.0.1", cluster.address().second, kPatience);
  const auto sent = numbered(1000);  // too few for it to be behind by their number
  for (const std::string& payload : sent) consumer.query(payload, kRequest, kPatience).check();
  first.open();
  ASSERT_EQ(count_logged("turned away"), 0U);
  EXPECT_EQ(handled.await(sent.size()), sent);
}

TEST(ThreadedShutdown, ABacklogThatOutlastsItIsCountedAndNotHandedOver) {
  constexpr std::size_t kEvents = 500;
  Cluster cluster(kRules);
  TestClient producer(cluster, kClient);
  Gate first;
  std::atomic<std::size_t> handled = 0;
  ThreadedClient consumer(kConsumer, [&](const IncomingMessage&) {
    first.pass();
    ++handled;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  });
  ASSERT_TRUE(consumer.connect("127.0.0.1", cluster.address().second, kPatience));
  for (const std::string& payload : numbered(kEvents)) producer.client().send_span(kEvent, payload);
  // Each failure comes behind the events.
  ASSERT_EQ(producer.client().query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  ASSERT_EQ(consumer.query("", kToNobody, kPatience).outcome, ThreadedClient::FAILED);
  first.open();
  consumer.shutdown();
  EXPECT_LT(handled, kEvents);
  EXPECT_EQ(handled + consumer.dropped_while_closing(), kEvents);
  EXPECT_EQ(count_logged(std::to_string(kEvents - handled) + " messages"), 1U);
}

TEST_F(Threaded, ItsThreadsLeaveEverySignalToTheProgram) {
  Gate gate;
  const auto resolver = [&](const std::string&) { return gate.pass(), std::vector<std::string>(); };
  PoolServer server(backend::MultiplexerAddresses{{"broker.test", 1}}, kBackend,
                    PoolServer::Options{.connect_timeout = 0, .client = {.resolver = resolver}});
  server.connect();
  ASSERT_TRUE(gate.await_arrivals());
  std::map<std::string, bool> blocks_sigterm;
  EXPECT_TRUE(eventually([&] {
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      std::ifstream status(thread.path() / "status");
      std::string name, word;
      std::uint64_t mask = 0;
      for (status >> word >> name; status >> word && word != "SigBlk:";) {
      }
      status >> std::hex >> mask;
      if (name.starts_with("mx-")) blocks_sigterm[name] = (mask >> (SIGTERM - 1) & 1) != 0;
    }
    return blocks_sigterm.size() == 4;
  }));
  EXPECT_THAT(blocks_sigterm, Each(::testing::Pair(::testing::_, true)));
  gate.open();
}

}  // namespace
}  // namespace sdk_test
