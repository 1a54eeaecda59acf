// Where the SDK meets Asio: endpoints, a shared io_context, and co_await.
#include <utility>
// Asio 1.22's awaitable.hpp uses std::exchange without including its header.
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/use_future.hpp>

#include "multiplexer/async_query.h"
#include "test/client/support.h"

namespace sdk_test {
namespace {

TEST(Asio, AnEndpointNamesABrokerAsAHostAndPortDo) {
  Cluster cluster(kRules);
  const asio::ip::tcp::endpoint endpoint(asio::ip::make_address("127.0.0.1"), cluster.address().second);
  SyncClient client(kClient, {.resolver = [](const std::string&) { return std::vector<std::string>{"127.0.0.1"}; }});
  const ConnectionWrapper attempt = client.async_connect(endpoint);
  EXPECT_FALSE(attempt.connected());
  EXPECT_TRUE(client.wait_for_connection(attempt, kPatience));
  EXPECT_EQ(client.connect(endpoint).endpoint(), endpoint);
  EXPECT_TRUE(client.disconnect(endpoint));

  const ConnectionWrapper by_name = client.async_connect("broker.test", endpoint.port());
  EXPECT_EQ(client.connect("broker.test", endpoint.port(), kPatience).endpoint(), endpoint);
  EXPECT_EQ(by_name.endpoint(), asio::ip::tcp::endpoint());
}

TEST(Asio, AnAddressThatDropsTheAttemptHoldsUpTheNextOnlyForAWhile) {
  Cluster cluster(kRules);
  // A listener whose backlog is full leaves a further attempt unanswered.
  asio::io_context service;
  asio::ip::tcp::acceptor deaf(service, asio::ip::tcp::v4());
  deaf.bind({asio::ip::make_address("127.0.0.2"), cluster.address().second});
  deaf.listen(0);
  asio::ip::tcp::socket filler(service);
  filler.connect(deaf.local_endpoint());

  const auto resolver = [](const std::string&) { return std::vector<std::string>{"127.0.0.2", "127.0.0.1"}; };
  SyncClient client(kClient, {.connect_attempt = 0.2F, .resolver = resolver});
  EXPECT_EQ(client.connect("broker.test", cluster.address().second, kPatience).endpoint().address().to_string(),
            "127.0.0.1");
}

TEST(Asio, ACallRunsTheHandlersOfASharedServiceAnotherClientsToo) {
  Cluster cluster(kRules);
  const auto service = std::make_shared<asio::io_context>();
  SyncClient consumer(*service, kConsumer), borrower(service, kClient);
  SyncClient producer = std::move(borrower);
  consumer.connect("127.0.0.1", cluster.address().second, kPatience);
  bool posted = false;
  asio::post(*service, [&] { posted = true; });
  producer.queue(make(kEvent, "written by the consumer's call"));
  producer.async_connect("127.0.0.1", cluster.address().second);
  EXPECT_EQ(consumer.receive_message(kPatience).first->message(), "written by the consumer's call");
  EXPECT_TRUE(posted);
  EXPECT_THROW(consumer.receive_message(kBrief), OperationTimedOut);

  consumer.shutdown();
  producer.shutdown();
  service->restart();
  service->run();  // returns: the clients have left it no work
}

TEST(Asio, AQueryIsAwaitedOnTheCallersExecutor) {
  Cluster cluster(kRules);
  FakePeer backend(cluster, kBackend);
  backend.echo(kRequest, kReply);
  TestClient asker(cluster, kClient);
  EXPECT_EQ(async_query(asker.client(), make(kToNobody), kPatience, asio::use_future).get().outcome,
            ThreadedClient::FAILED);
#ifndef ASIO_HAS_CO_AWAIT
  GTEST_SKIP() << "this Asio has no co_await with this compiler";
#else
  const auto ask = [&]() -> asio::awaitable<std::pair<std::string, std::thread::id>> {
    const auto result = co_await async_query(asker.client(), "awaited", kRequest, kPatience, asio::use_awaitable);
    co_return std::pair(result.check().third->message(), std::this_thread::get_id());
  };
  asio::io_context service;
  auto answer = asio::co_spawn(service, ask, asio::use_future);
  service.run();
  EXPECT_EQ(answer.get(), std::pair(std::string("awaited"), std::this_thread::get_id()));
#endif
}

}  // namespace
}  // namespace sdk_test
