// Uses each name of the Multiplexer's C++ API as a program written for it would: with that API's headers, linked with
// the shared library. The other tests go into the behaviour.
#include <gtest/gtest.h>

#include <future>
#include <type_traits>

namespace multiplexer {
class Client;  // a program may declare it ahead
}

#include "lib/fork.h"
#include "lib/http_server.h"
#include "multiplexer/backend/base_multiplexer_server.h"
#include "multiplexer/backend/base_threaded_multiplexer_server.h"
#include "multiplexer/basic_client.h"
#include "multiplexer/client.h"
#include "multiplexer/endpoint.h"
#include "multiplexer/log_summary.h"
#include "multiplexer/multiplexer.constants.h"
#include "multiplexer/raw_message.h"
#include "multiplexer/testing/test_client.h"
#include "multiplexer/threaded_client.h"

namespace {

using namespace multiplexer;
using multiplexer::testing::eventually;
using multiplexer::testing::kPatience;

template <typename Actual, typename Expected>
constexpr bool kIs = std::is_same_v<std::remove_cvref_t<Actual>, Expected>;

static_assert(kIs<SyncClient, Client> && kIs<LanePtr, std::shared_ptr<Lane>>);
static_assert(kIs<decltype(peers::MULTIPLEXER), std::uint32_t>);
static_assert(kIs<decltype(types::PING), std::uint32_t>);
static_assert(types::PING == 1 && types::BACKEND_FOR_PACKET_SEARCH == 3 && types::DELIVERY_ERROR == 5 &&
              types::REQUEST_RECEIVED == 113 && types::BACKEND_ERROR == 114);
static_assert(kIs<backend::PeerType, std::uint32_t> && kIs<backend::Kwargs, mx::util::kwargs::Kwargs>);
static_assert(kIs<backend::RequestPtr, std::shared_ptr<backend::Request>>);
static_assert(kIs<backend::BaseThreadedMultiplexerServer::Options, backend::ThreadedServerOptions>);
static_assert(kIs<ReceivedCallback, std::function<void(std::uint64_t)>>);
static_assert(kIs<BasicClient::AcknowledgedCallback, std::function<void()>>);
static_assert(kIs<BasicClient::DropObserver, std::function<void(std::uint64_t, DropReason)>>);
static_assert(kIs<SyncClient::Delivery, ThreadedClient::Delivery>);
static_assert(std::is_base_of_v<std::exception, SyncClient::MxClientError> &&
              std::is_base_of_v<SyncClient::MxClientError, SyncClient::OperationFailed> &&
              std::is_base_of_v<SyncClient::MxClientError, SyncClient::OperationTimedOut> &&
              std::is_base_of_v<SyncClient::MxClientError, SyncClient::NotConnected> &&
              std::is_base_of_v<SyncClient::NotConnected, UsedAfterFork> &&
              std::is_base_of_v<std::exception, AssertionError>);
static_assert(std::is_move_constructible_v<SyncClient> && !std::is_copy_constructible_v<SyncClient>);
static_assert(std::is_move_constructible_v<ThreadedClient> && !std::is_copy_constructible_v<ThreadedClient>);
static_assert(DEFAULT_TIMEOUT == 10 && CONNECT_ATTEMPT_SECONDS == 5 && DEFAULT_RETRY_AFTER == 5 &&
              CLOSE_FLUSH_SECONDS == 1 && CLOSE_READ_SECONDS > 0 && ROOM_GRACE_SECONDS > 0 && MAX_SECONDS > 86400);
static_assert(MAX_KEY_SIZE == 256 && MAX_KEY_PATTERN_SIZE >= MAX_KEY_SIZE && DEFAULT_BATCH_MAX_RECORDS == 1000 &&
              MAX_BATCH_RECORDS >= DEFAULT_BATCH_MAX_RECORDS && DEFAULT_BATCH_MAX_BYTES == 1 << 20 &&
              MAX_MESSAGE_SIZE > DEFAULT_BATCH_MAX_BYTES);

constexpr backend::PeerType kAsker = 201, kWorker = 202;
constexpr std::uint32_t kJob = 301, kAnswer = 302;

MultiplexerMessage job(const std::string& payload) {
  MultiplexerMessage message;
  message.set_type(kJob);
  message.set_message(payload);
  return message;
}

std::string welcome_bytes(std::uint64_t id) {
  WelcomeMessage welcome;
  welcome.set_type(kAsker);
  welcome.set_id(id);
  return welcome.SerializeAsString();
}

class ApiNames : public ::testing::Test {
 protected:
  multiplexer::testing::Cluster cluster{R"(
    peer { type: 201 name: "ASKER" is_passive: true }
    peer { type: 202 name: "WORKER" is_passive: true }
    type { type: 301 name: "JOB" to { peer: "WORKER" } }
    type { type: 302 name: "ANSWER" })"};
  const std::string host = cluster.address().first;
  const std::uint16_t port = cluster.address().second;
  const backend::MultiplexerAddresses addresses{{host, port}};
};

TEST_F(ApiNames, SyncClientConnections) {
  asio::io_service service;
  const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(host), port);
  SyncClient client(service, kAsker);
  client.bind_to_current_thread();
  EXPECT_EQ(client.client_type(), kAsker);
  EXPECT_NE(client.random64(), client.instance_id());
  EXPECT_FALSE(client.orphaned());
  EXPECT_EQ(mx::fork_generation(), 0U);

  const ConnectionWrapper connection = client.connect(host, port, kPatience);
  EXPECT_EQ(connection.target(), cluster.address());
  EXPECT_EQ(connection.endpoint(), endpoint);
  EXPECT_TRUE(client.disconnect(endpoint));
  EXPECT_TRUE(client.wait_for_connection(client.async_connect(host, port), kPatience));
  EXPECT_TRUE(client.disconnect(host, port));
  client.async_connect(endpoint);
  client.connect(endpoint, kPatience);
  EXPECT_EQ(client.connections_count(), 1U);
  client.shutdown(CLOSE_FLUSH_SECONDS);
  EXPECT_THROW(client.connect(host, port), SyncClient::NotConnected);
  EXPECT_EQ(client.dropped_while_closing(), 0U);
}

TEST_F(ApiNames, SyncClientSends) {
  multiplexer::testing::FakePeer worker(cluster, kWorker);
  SyncClient client(kAsker);
  const ConnectionWrapper connection = client.connect(host, port, kPatience);
  const auto frame = [&] {
    const MultiplexerMessage message = client.new_message(kJob, "frame");
    std::string serialized = message.SerializeAsString();
    return std::shared_ptr<const RawMessage>(new RawMessage(&serialized, message.id(), message.type()));
  };
  unsigned int written = 0;
  const auto done = [&](unsigned int count) { written += count; };
  const auto lane = std::make_shared<Lane>(connection, true);
  EXPECT_TRUE(lane->pinned() && lane->holds_connection() && lane->connected() && !lane->closed());
  EXPECT_TRUE(Lane(true).pinned() && !Lane().pinned());

  const SyncClient::ScheduledMessageTracker tracker = client.queue(job("queue"), kPatience, lane, done);
  client.flush(tracker, kPatience);
  EXPECT_TRUE(tracker.is_sent() && !tracker.in_queue() && !tracker.is_lost());
  client.queue(std::shared_ptr<const RawMessage>(RawMessage::FromMessage(client.new_message(kJob, "frame"))));
  client.queue_all(job("all"), kPatience, done);
  client.queue_all(frame());
  EXPECT_EQ(client.send(job("send"), kPatience, lane), lane->connection());
  EXPECT_EQ(client.send(job("send"), connection, kPatience), connection);
  EXPECT_TRUE(client.schedule_one(job("one"), kPatience));
  EXPECT_TRUE(client.schedule_one(job("one"), connection, kPatience));
  EXPECT_TRUE(client.schedule_one(frame()));
  std::vector<ConnectionWrapper> used;
  EXPECT_EQ(client.schedule_all(job("all"), kPatience, &used), 1U);
  EXPECT_EQ(client.schedule_all(frame()), used.size());
  EXPECT_TRUE(client.flush_all(kPatience));
  client.shutdown();
  EXPECT_EQ(written, 2U);
  EXPECT_EQ(worker.wait_for(11).size(), 11U);
}

TEST_F(ApiNames, SyncClientQueries) {
  SyncClient client(kAsker);
  const ConnectionWrapper connection = client.connect(host, port, kPatience);
  EXPECT_THROW(client.query("nobody", kJob, kPatience), SyncClient::OperationFailed);
  multiplexer::testing::FakePeer worker(cluster, kWorker);
  worker.echo(kJob, kAnswer);
  const IncomingMessage reply = client.query("bytes", kJob, kPatience, LanePtr(), ReceivedCallback());
  EXPECT_EQ(reply.second, connection);
  EXPECT_EQ(reply.third->references(), worker.received().at(0).id());
  EXPECT_EQ(reply.third->sender(), worker.instance_id());
  EXPECT_EQ(reply.third->to(), client.instance_id());

  MultiplexerMessage request = job("whole");
  request.set_to(worker.instance_id());
  request.set_key("key");
  request.set_workflow("trace");
  request.set_report_delivery_error(true);
  EXPECT_EQ(request.override_rrules_size(), 0);
  EXPECT_EQ(client.query(request, kPatience, std::make_shared<Lane>(), nullptr).third->workflow(), "trace");
  EXPECT_EQ(client.query(request, connection, kPatience).third->message(), "whole");
}

TEST_F(ApiNames, SyncClientReceives) {
  SyncClient worker(kWorker);
  int acknowledgements = 0;
  const BasicClient::KeyFilters filters{{kJob, {"eu-.*"}}};
  worker.connect(host, port, kPatience);
  worker.set_key_filters(filters, [&] { ++acknowledgements; });
  Routing routing;
  routing.set_last_resort(routing.any() && routing.all());
  worker.set_routing(routing, [&] { ++acknowledgements; });
  while (acknowledgements < 2) EXPECT_THROW(worker.receive_message(kPatience, true), SyncClient::OperationTimedOut);
  EXPECT_TRUE(worker.routing_acknowledged());
  EXPECT_EQ(worker.key_filters(), filters);

  multiplexer::testing::TestClient asker(cluster, kAsker);
  for (const char* payload : {"first", "second", "third"}) asker.send(payload, kJob);
  const std::pair<std::shared_ptr<MultiplexerMessage>, ConnectionWrapper> first = worker.receive_message();
  EXPECT_EQ(first.first->message(), "first");
  EXPECT_EQ(worker.receive_raw_message().third->message(), "second");
  EXPECT_NE(worker.read_raw_message().first, nullptr);
  EXPECT_FALSE(worker.has_incoming_messages());
  worker.refuse_arrivals();
  worker.refuse_unread();
  asker.send("late", kJob);
  ASSERT_TRUE(eventually([&] {
    EXPECT_THROW(worker.receive_message(0.001F), SyncClient::OperationTimedOut);
    return asker.count() == 1;
  }));
  EXPECT_EQ(asker.received().at(0).type(), types::DELIVERY_ERROR);
}

TEST_F(ApiNames, ThreadedClientQueries) {
  multiplexer::testing::FakePeer worker(cluster, kWorker);
  worker.echo(kJob, kAnswer);
  ThreadedClient client(kAsker);
  ASSERT_TRUE(client.connect(host, port, kPatience));
  EXPECT_EQ(client.connect_all(addresses, kPatience), 1U);
  client.set_search_policy([] { return false; });
  const ThreadedClient::Result result = client.query("bytes", kJob, kPatience, LanePtr(), ReceivedCallback());
  ASSERT_EQ(result.outcome, ThreadedClient::REPLIED);
  EXPECT_EQ(client.query(job("whole"), kPatience, LanePtr()).check().third->message(), "whole");
  EXPECT_EQ(client.query(job("whole"), result.reply.second, kPatience).outcome, ThreadedClient::REPLIED);
  std::atomic<int> replies = 0;
  const auto count = [&](const ThreadedClient::Result& ended) { replies += ended.outcome == ThreadedClient::REPLIED; };
  client.query("bytes", kJob, count);
  client.query(job("whole"), count, kPatience);
  client.query(job("whole"), result.reply.second, count, kPatience);
  EXPECT_TRUE(eventually([&] { return replies == 3; }));
  client.forget_finished_ids();

  EXPECT_EQ(client.query("no rule", kAnswer, kPatience).outcome, ThreadedClient::FAILED);
  EXPECT_THROW(ThreadedClient::Result{ThreadedClient::TIMED_OUT}.check(), SyncClient::OperationTimedOut);
  EXPECT_TRUE(client.disconnect(host, port));
  EXPECT_EQ(client.query("", kJob, 0.0F).outcome, ThreadedClient::NOT_CONNECTED);
  client.shutdown(0);
  EXPECT_EQ(client.query("", kJob).outcome, ThreadedClient::SHUT_DOWN);
}

TEST_F(ApiNames, ThreadedClientSends) {
  multiplexer::testing::FakePeer worker(cluster, kWorker);
  std::atomic<unsigned int> written = 0;
  const auto done = [&](unsigned int count) { written += count; };
  ThreadedClient client(kAsker);
  ASSERT_TRUE(client.connect(host, port, kPatience));
  const LanePtr lane = std::make_shared<Lane>();
  EXPECT_EQ(client.send(job(""), lane, kPatience), 1U);
  EXPECT_EQ(client.send(job(""), lane->connection(), kPatience), 1U);
  EXPECT_EQ(client.send(job(""), kPatience), 1U);
  EXPECT_EQ(client.send_all(job(""), kPatience), 1U);
  client.send(job(""));
  client.send(job(""), lane);
  client.send(job(""), lane->connection());
  client.send_all(job(""));
  client.send(job(""), lane, done);
  client.send(job(""), nullptr, done);
  client.send(job(""), lane->connection(), done);
  client.send_all(job(""), done);

  const auto bytes = [&](std::uint64_t id) {
    MultiplexerMessage message = job("");
    message.set_id(id);
    message.set_sender(client.instance_id());
    return message.SerializeAsString();
  };
  client.send_serialized(bytes(1), 1, kJob, lane, kPatience, done);
  client.send_all_serialized(bytes(2), 2, kJob, kPatience, done);
  client.send_serialized_with_callback(bytes(3), 3, kJob, false, kPatience, done, lane);
  client.send_serialized_and_notify(
      bytes(4), 4, kJob, false, kPatience, [&](unsigned int count, bool) { done(count); }, lane);
  bool not_connected = true;
  EXPECT_EQ(client.send_serialized_and_wait(bytes(5), 5, kJob, false, kPatience, lane, &not_connected), 1U);
  EXPECT_FALSE(not_connected);
  client.flush_all_with_callback(kPatience, [&](bool flushed) { written += flushed ? 1 : 0; });
  EXPECT_TRUE(client.flush_all(kPatience));
  EXPECT_TRUE(eventually([&] { return written == 9; }));
  EXPECT_EQ(worker.wait_for(17).size(), 17U);
}

TEST_F(ApiNames, DeliveryAndConfirmations) {
  std::promise<MultiplexerMessage> second;
  std::atomic<ThreadedClient*> self = nullptr;
  const ThreadedClient::MessageSink on_message = [&](const IncomingMessage& incoming) {
    if (incoming.third->message() == "kept") return second.set_value(*incoming.third);
    self.load()->confirm(*incoming.third, Confirmed::FAILED);
  };
  ThreadedClient consumer(kWorker, on_message);
  self = &consumer;
  consumer.confirm_after_on_message(false);
  ASSERT_TRUE(consumer.connect(host, port, kPatience));

  std::promise<DropReason> reason;
  ThreadedClient producer(kAsker);
  ASSERT_TRUE(producer.connect(host, port, kPatience));
  producer.set_drop_observer([&](std::uint64_t, DropReason why) { reason.set_value(why); });
  ThreadedClient::Delivery delivery;
  delivery.batch = delivery.confirm = true;
  delivery.max_records = 2;
  delivery.max_bytes = DEFAULT_BATCH_MAX_BYTES;
  delivery.max_delay = kPatience;
  delivery.retry_after = 1000;
  delivery.timeout = -1;
  producer.set_delivery(kJob, delivery);
  producer.set_delivery(kJob, "key", delivery);
  producer.clear_delivery(kJob, "key");
  for (const char* payload : {"bad", "kept"}) producer.send(job(payload));
  EXPECT_EQ(reason.get_future().get(), DropReason::FAILED);
  EXPECT_EQ(producer.unconfirmed(), 1U);
  const MultiplexerMessage kept = second.get_future().get();
  EXPECT_NE(kept.confirmation(), 0U);
  consumer.processed(kept);
  EXPECT_TRUE(eventually([&] { return producer.unconfirmed() + consumer.confirmations_owed() == 0; }));
  EXPECT_EQ(producer.sent_again(), 0U);
  EXPECT_EQ(producer.dropped(), 1U);
  producer.clear_delivery(kJob);
  static_assert(Confirmed::PROCESSED != Confirmed::REFUSED);
}

TEST(ApiNamesAlone, Drops) {
  std::vector<DropReason> reasons;
  ThreadedClient client(kAsker);
  client.set_drop_observer([&](std::uint64_t, DropReason why) { reasons.push_back(why); });
  client.send_serialized(job("").SerializeAsString(), 1, kJob, nullptr, 0);
  client.send(job(""));
  EXPECT_EQ(client.held_for_a_connection(), 1U);
  int described = 0;
  LogSummary& lines = client.drop_lines();
  lines.note(BasicClient::OWN_LINES, LogLevel::kInfo, [&] { return std::to_string(++described); });
  EXPECT_EQ(described, 1);
  client.shutdown(0);
  EXPECT_EQ(reasons, (std::vector{DropReason::NO_CONNECTION, DropReason::SHUT_DOWN}));
  static_assert(DropReason::NO_ROOM != DropReason::CONNECTION_LOST && DropReason::NOT_CONFIRMED != DropReason::FAILED);
}

// Each job's payload says which call answers it.
class Plain : public backend::BaseMultiplexerServer {
 public:
  Plain(const backend::MultiplexerAddresses& addresses, backend::PeerType type)
      : BaseMultiplexerServer(addresses, type) {}
  Plain(SyncClient* client, backend::PeerType type) : BaseMultiplexerServer(client, type) {}

  void loop_iter(float timeout = -1) override {
    BaseMultiplexerServer::loop_iter(timeout);
    ++steps;
  }
  bool drained() const override { return BaseMultiplexerServer::drained(); }

  int steps = 0;
  int exceptions = 0;

 protected:
  void handle_message(MultiplexerMessage& mxmsg) override {
    static_assert(kIs<decltype(last_mxmsg), std::shared_ptr<MultiplexerMessage>>);
    static_assert(kIs<decltype(last_connwrap), ConnectionWrapper> && kIs<decltype(conn), SyncClient*>);
    EXPECT_EQ(last_mxmsg.get(), &mxmsg);
    const std::string& wish = mxmsg.message();
    if (wish == "silence") return no_response();
    if (wish == "error") return report_error("as wished");
    if (wish == "whole") {
      const MultiplexerMessage whole = conn->new_message(kAnswer, wish);
      send_message(backend::Kwargs().set("message", &whole).set("multiplexer", ALL));
    } else if (wish == "pointer") {
      notify_start();
      send_message(backend::Kwargs().set("message", &wish).set("type", kAnswer).set("multiplexer", ONE));
    } else {
      const auto id = parse_message<WelcomeMessage>(mxmsg).id() + parse_message<WelcomeMessage>(wish).id();
      const std::any sent = send_message(backend::Kwargs()
                                             .set("message", std::to_string(id))
                                             .set("type", kAnswer)
                                             .set("to", std::uint64_t{mxmsg.sender()})
                                             .set("references", std::uint64_t{mxmsg.id()})
                                             .set("workflow", std::string("own"))
                                             .set("multiplexer", last_connwrap));
      EXPECT_FALSE(std::any_cast<ScheduledMessageTracker>(sent).is_lost());
      start_draining();
    }
  }
  void periodic_task() override { EXPECT_TRUE(working); }
  bool on_handler_exception(const std::exception&) override { return ++exceptions > 0; }
  bool should_respond_to_backend_for_packet_search() const override { return !draining(); }
};

TEST_F(ApiNames, BaseMultiplexerServer) {
  Plain server(addresses, kWorker);
  EXPECT_TRUE(backend::nothing_more_arrives(server.drain_routing()));
  for (const auto turn_on : {&Routing::set_any, &Routing::set_all, &Routing::set_last_resort}) {
    Routing routing = backend::direct_only_routing();
    (routing.*turn_on)(true);
    server.set_drain_routing(routing);
    EXPECT_FALSE(backend::nothing_more_arrives(server.drain_routing()));
  }
  server.set_drain_routing(backend::direct_only_routing());
  server.set_key_filters({{kJob, {"eu-.*"}}}, [] {});
  server.connect();
  multiplexer::testing::TestClient asker(cluster, kAsker);
  asker.send("silence", kJob);
  server.BaseMultiplexerServer::loop_iter();

  auto serving = std::async(std::launch::async, [&] { server.serve_forever(1.0F, kPatience); });
  EXPECT_EQ(asker.query("error", kJob).type(), types::BACKEND_ERROR);
  EXPECT_EQ(asker.query("\xff", kJob).type(), types::BACKEND_ERROR);
  EXPECT_EQ(asker.query("whole", kJob).message(), "whole");
  std::atomic<std::uint64_t> took = 0;
  asker.client().query("pointer", kJob, kPatience, nullptr, [&](std::uint64_t backend) { took = backend; }).check();
  EXPECT_TRUE(eventually([&] { return took == server.instance_id(); }));
  EXPECT_EQ(asker.query(welcome_bytes(21), kJob).message(), "42");
  serving.get();
  EXPECT_EQ(server.steps, 5);
  EXPECT_EQ(server.exceptions, 1);
  EXPECT_EQ(server.dropped_while_closing(), 0U);

  SyncClient own(kWorker);
  Plain borrower(&own, kWorker);
  borrower.stop();
  EXPECT_FALSE(borrower.working);
  borrower.close(0);
}

class Pooled : public backend::BaseThreadedMultiplexerServer {
 public:
  Pooled(const backend::MultiplexerAddresses& addresses, const Options& options)
      : BaseThreadedMultiplexerServer(addresses, kWorker, options) {}
  ~Pooled() override { close(CLOSE_FLUSH_SECONDS); }

  bool drained() const override { return BaseThreadedMultiplexerServer::drained(); }

 protected:
  void handle_message(const backend::RequestPtr& request) override {
    const std::string& wish = request->mxmsg().message();
    EXPECT_TRUE(request->connection().connected());
    if (wish == "silence") return request->no_response();
    if (wish == "error") return request->report_error("as wished");
    if (wish == "whole") return request->reply(client().new_message(kAnswer, wish));
    request->notify_start();
    request->reply(std::to_string(request->parse_message<WelcomeMessage>().id()), kAnswer);
  }
  void periodic_task() override {}
  bool on_handler_exception(const std::exception&) override { return false; }
  bool should_respond_to_backend_for_packet_search() const override { return true; }
};

TEST_F(ApiNames, BaseThreadedMultiplexerServer) {
  backend::ThreadedServerOptions options;
  options.workers = 2;
  options.queue_size = 8;
  options.decline_searches_when_full = true;
  options.connect_timeout = kPatience;
  options.drain_routing = backend::direct_only_routing();
  Pooled server(addresses, options);
  server.set_key_filters({{kJob, {"eu-.*"}}}, [] {});
  server.connect();
  auto serving = std::async(std::launch::async, [&] { server.serve_forever(); });
  multiplexer::testing::TestClient asker(cluster, kAsker);
  asker.send("silence", kJob);
  EXPECT_EQ(asker.query("error", kJob).type(), types::BACKEND_ERROR);
  EXPECT_EQ(asker.query("whole", kJob).sender(), server.instance_id());
  EXPECT_EQ(asker.query(welcome_bytes(7), kJob).message(), "7");
  server.start_draining();
  serving.get();
  server.stop();
  EXPECT_TRUE(server.draining() && backend::nothing_more_arrives(server.drain_routing()));
  EXPECT_EQ(server.pending() + server.dropped(), 0U);
}

TEST(ApiNamesAlone, Endpoints) {
  const auto [host, port] = parse_endpoint("[::1]", 1980);
  EXPECT_EQ(format_endpoint(host, port), "[::1]:1980");
  EXPECT_THROW(parse_endpoint("::1:1980"), std::invalid_argument);
}

TEST(ApiNamesAlone, HttpServer) {
  const asio::ip::tcp::endpoint any_port(asio::ip::address_v4::loopback(), 0);
  const mx::HttpTypedHandler typed = [](const std::string&, std::string&, std::string&) { return 200; };
  mx::HttpServer metrics(any_port, typed, 1.0F);
  mx::HttpServer health(any_port, [](const std::string&, std::string&) { return 200; });
  EXPECT_NE(metrics.port(), health.port());
  health.stop();
}

}  // namespace
