// PartitionedRouter, ForwardEndpoint and CommandRunner, over a channel that the test controls.
#include "client/libraries/cluster/wire.h"
#include "multiplexer/cluster/forward_endpoint.h"
#include "multiplexer/cluster/partitioned_router.h"
#include "multiplexer/testing/wait.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

using Outcome = ChannelReply::Outcome;

class DirectChannel : public ClusterChannel {
 public:
  DirectChannel(const ClusterOptions& options, ForwardEndpoint& peer) : ClusterChannel(options), peer_(peer) {}

  std::atomic<Outcome> outcome = Outcome::kReplied;
  std::atomic<int> sent = 0;

 private:
  void send(NodeId, std::string request, const std::string&, Duration, Callback done) override {
    ++sent;
    if (const Outcome now = outcome; now != Outcome::kReplied) return done({now});
    peer_.handle(request, [done](const std::string& reply) { done({Outcome::kReplied, reply}); });
  }

  ForwardEndpoint& peer_;
};

// Node 1 routes; node 2 is its peer. The body "wait" holds the handler until `gate` opens.
class Router : public SteppedTest {
 protected:
  void start(Fallback fallback = Fallback::kWait) {
    const CommandHandler handler = [this](const Command& command, const Claim&) {
      ++runs;
      if (command.body == "wait") gate.get();
      if (command.body == "throw") throw std::runtime_error("out of stock");
      if (command.body == "nest") router->execute({.key = command.key});
      const std::lock_guard lock(mutex);
      last = command;
      return "ran " + command.body;
    };
    here.emplace(join().ownership, handler);
    there.emplace(join().ownership, handler);
    settle();
    endpoint.emplace(std::vector{&*there});
    channel.emplace(options, *endpoint);
    router.emplace(*here, *channel, fallback);
  }

  Awaited<std::string> request(const WireHeader& header, Command command, const std::string& more_fields = "") {
    default_deadline(command, 1h);
    Awaited<std::string> reply;
    endpoint->handle(*encode_command(header, command) + more_fields, reply.sink());
    return reply;
  }

  static std::string outcome_of(const Awaited<std::string>& reply) {
    return describe(decode_reply(reply.get())->result);
  }

  Awaited<CommandResult> submit(Command command) {
    Awaited<CommandResult> result;
    router->submit(std::move(command), result.sink());
    return result;
  }

  const std::string local_key = key_of(1, 2);
  const std::string remote_key = key_of(2, 2);
  std::atomic<int> runs = 0;
  Awaited<bool> gate;
  std::mutex mutex;
  Command last;
  std::optional<CommandRunner> here;
  std::optional<CommandRunner> there;
  std::optional<ForwardEndpoint> endpoint;
  std::optional<DirectChannel> channel;
  std::optional<PartitionedRouter> router;
};

TEST_F(Router, OwnCommandRunsHereUnderItsToken) {
  start();
  const CommandResult result = router->execute({.key = local_key, .body = "x"});
  EXPECT_EQ(result.body, "ran x");
  EXPECT_EQ(result.node, 1u);
  EXPECT_EQ(result.token, nodes[0].ownership.claim(partition_of(local_key, kSteppedPartitions)).token());
  EXPECT_EQ(channel->sent, 0);
}

TEST_F(Router, ForwardCarriesEveryField) {
  start();
  const Command command{remote_key,      "place",
                        "id-1",          std::string("\0\xff", 2),
                        {{"a", "\xfe"}}, {"acme", "ann", true, {{"roles", {"buyer", "admin"}}}},
                        "trace-1",       in(1h)};
  const CommandResult result = router->execute(command);
  EXPECT_EQ(result.status, Status::kDone);
  EXPECT_EQ(result.node, 2u);
  EXPECT_EQ(last, command);
}

TEST_F(Router, HandlerErrorsComeBackAndAreNotRetried) {
  start();
  EXPECT_EQ(describe(router->execute({.key = remote_key, .body = "throw"})), "failed: \"out of stock\"");
  EXPECT_HAS(router->execute({.key = local_key, .body = "nest"}).body, "use submit()");
  EXPECT_EQ(runs, 2);
}

TEST_F(Router, CallbackThatThrowsIsReported) {
  start();
  router->submit({.key = remote_key}, [](const CommandResult&) { throw std::runtime_error("oops"); });
  ASSERT_TRUE(router->wait_until_idle(60s));
  EXPECT_HAS(nodes[0].errors.at(0), "oops");
}

TEST_F(Router, UnsentCommandWaitsForTheOwner) {
  start();
  channel->outcome = Outcome::kUnsent;
  const auto result = submit({.key = remote_key, .deadline = in(1h)});
  ASSERT_TRUE(testing::eventually([&] { return channel->sent >= 3; }));
  EXPECT_EQ(runs, 0);
  channel->outcome = Outcome::kReplied;
  EXPECT_EQ(result.get().node, 2u);
}

TEST_F(Router, UnsentCommandEndsAsNotRunAtItsDeadline) {
  start();
  channel->outcome = Outcome::kUnsent;
  EXPECT_EQ(router->execute({.key = remote_key, .deadline = in(100ms)}).status, Status::kNotRun);
  EXPECT_EQ(runs, 0);
}

TEST_F(Router, FallbackRunsOnlyWhatWasSurelyUnsent) {
  start(Fallback::kRunLocally);
  channel->outcome = Outcome::kNoReply;
  EXPECT_EQ(describe(router->execute({.key = remote_key})), "may have run: no reply");
  EXPECT_EQ(runs, 0);
  channel->outcome = Outcome::kUnsent;
  const CommandResult result = router->execute({.key = remote_key});
  EXPECT_EQ(result.status, Status::kDone);
  EXPECT_EQ(result.node, 1u);
  EXPECT_EQ(result.token, 0u);
}

TEST_F(Router, FallbackRunsWhenTheOwnerIsUnknown) {
  start(Fallback::kRunLocally);
  nodes[1].membership.stop();
  nodes[0].step();
  EXPECT_EQ(router->execute({.key = remote_key}).node, 1u);
  EXPECT_EQ(channel->sent, 0);
  EXPECT_EQ(runs, 1);
}

TEST_F(Router, RefusedCommandFollowsThePartition) {
  start();
  nodes[1].ownership.begin_drain();
  nodes[0].frozen = true;
  pass(1s);
  const auto result = submit({.key = remote_key, .deadline = in(1h)});
  ASSERT_TRUE(testing::eventually([&] { return channel->sent >= 2; }));
  nodes[0].step();
  EXPECT_EQ(result.get().node, 1u);
  EXPECT_GT(result.get().token, 0u);
  EXPECT_EQ(runs, 1);
}

TEST_F(Router, CommandsPastTheInFlightLimitWaitForAPlaceUntilTheirDeadline) {
  options.max_in_flight_per_peer = 2;
  start();
  const auto first = submit({.key = remote_key, .body = "wait"});
  const auto second = submit({.key = remote_key});
  const auto third = submit({.key = remote_key, .deadline = in(1h)});
  ASSERT_EQ(channel->room(2), 0u);
  EXPECT_EQ(router->execute({.key = remote_key, .deadline = in(200ms)}).status, Status::kNotRun);
  EXPECT_EQ(channel->sent, 2);
  gate.sink()(true);
  EXPECT_EQ(third.get().status, Status::kDone);
  ASSERT_TRUE(router->wait_until_idle(60s));
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(channel->room(2), 2u);
}

TEST_F(Router, FallbackRunsWhatIsPastTheInFlightLimit) {
  options.max_in_flight_per_peer = 1;
  start(Fallback::kRunLocally);
  const auto first = submit({.key = remote_key, .body = "wait"});
  EXPECT_EQ(router->execute({.key = remote_key}).node, 1u);
  gate.sink()(true);
  EXPECT_EQ(first.get().node, 2u);
}

TEST_F(Router, LostOwnerIsProbedWithOneCommandAtATime) {
  constexpr int kCommands = 2000;
  start();
  channel->outcome = Outcome::kUnsent;
  for (int count = 0; count < kCommands; ++count) submit({.key = remote_key, .deadline = in(1h)});
  const int sent = channel->sent;
  ASSERT_TRUE(testing::eventually([&] { return channel->sent >= sent + 3; }));
  EXPECT_LT(channel->sent, sent + kCommands / 2);
  channel->outcome = Outcome::kReplied;
  ASSERT_TRUE(router->wait_until_idle(60s));
  EXPECT_EQ(runs, kCommands);
}

TEST_F(Router, QueueLimitsAndStopRefuse) {
  options.max_queued_commands = 1;
  start();
  channel->outcome = Outcome::kUnsent;
  const auto waiting = submit({.key = remote_key, .deadline = in(1h)});
  EXPECT_EQ(router->execute({.key = local_key}).reason, Reason::kOverloaded);
  router->stop();
  EXPECT_EQ(waiting.get().status, Status::kNotRun);

  const auto running = request({1, "orders"}, {.key = remote_key, .body = "wait"});
  ASSERT_TRUE(testing::eventually([&] { return runs == 1; }));
  const auto queued = request({2, "orders"}, {.key = remote_key});
  EXPECT_EQ(outcome_of(request({3, "orders"}, {.key = remote_key})), "not run: too many commands queued");
  gate.sink()(true);
  EXPECT_EQ(outcome_of(queued), "done");
}

TEST_F(Router, LeaseLostUnderAHandlerLeavesItsResultUnknownAndTheNextUnrun) {
  start();
  const auto running = request({1, "orders"}, {.key = remote_key, .body = "wait"});
  const auto queued = request({2, "orders"}, {.key = remote_key});
  ASSERT_TRUE(testing::eventually([&] { return runs == 1; }));
  time.advance(7s);
  gate.sink()(true);
  EXPECT_EQ(outcome_of(running), "may have run: lease lost while it ran");
  EXPECT_EQ(outcome_of(queued), "not run: not the owner");
}

TEST_F(Router, EndpointRefusesWithAReason) {
  start();
  EXPECT_EQ(outcome_of(request({1, "orders"}, {.key = local_key})), "not run: not the owner");
  EXPECT_EQ(outcome_of(request({2, "orders"}, {.key = remote_key, .deadline = in(-1s)})), "not run: deadline passed");
  EXPECT_EQ(outcome_of(request({3, "orders"}, {.key = remote_key, .deadline = Deadline::min()})),
            "not run: deadline passed");
  EXPECT_EQ(outcome_of(request({4, "stock"}, {.key = remote_key})), "not run: unknown lease group");
  EXPECT_EQ(outcome_of(request({5, "orders"}, {.key = remote_key}, "\xff")), "not run: malformed message");
  nodes[1].ownership.begin_drain();
  pass(1s);
  EXPECT_EQ(outcome_of(request({6, "orders"}, {.key = remote_key})), "not run: draining");
  EXPECT_EQ(runs, 0);
}

TEST_F(Router, RepeatedRequestRunsOnceAndRefusedOneNever) {
  start();
  const auto first = request({7, "orders"}, {.key = remote_key, .body = "wait"});
  const auto during = request({7, "orders"}, {.key = remote_key, .body = "wait"});
  gate.sink()(true);
  EXPECT_EQ(first.get(), during.get());
  EXPECT_EQ(request({7, "orders"}, {.key = remote_key, .body = "wait"}).get(), first.get());

  EXPECT_EQ(outcome_of(request({8, "orders"}, {.key = local_key})), "not run: not the owner");
  nodes[0].ownership.begin_drain();
  pass(1s);
  EXPECT_EQ(outcome_of(request({8, "orders"}, {.key = local_key})), "not run: not the owner");
  EXPECT_EQ(runs, 1);
  EXPECT_EQ(outcome_of(request({9, "orders"}, {.key = local_key})), "done");
}

TEST_F(Router, CopyWhoseAnswerWasTooLargeToKeepDoesNotRunAgain) {
  start();
  const Command large{.key = remote_key, .body = std::string(kRememberedReplyBytes / 2, 'x')};
  for (const std::uint64_t id : {1, 2}) EXPECT_EQ(outcome_of(request({id, "orders"}, large)), "done");
  EXPECT_EQ(decode_reply(request({1, "orders"}, large).get())->result.status, Status::kUnknown);
  EXPECT_EQ(outcome_of(request({2, "orders"}, large)), "done");
  EXPECT_EQ(runs, 2);
}

TEST_F(Router, NewerVersionsAreReadLeniently) {
  start();
  const std::string version_2_and_field_99 = "\x08\x02\x9a\x06\x03new";
  EXPECT_EQ(
      outcome_of(request({1, "orders"}, {.key = remote_key, .deadline = Deadline::max()}, version_2_and_field_99)),
      "done");
  const std::string done = encode_reply(1, {Status::kDone}) + version_2_and_field_99;
  EXPECT_EQ(decode_reply(done)->result.status, Status::kDone);
  const std::string status_50_reason_51 = "\x18\x32\x20\x33";
  EXPECT_EQ(describe(decode_reply(done + status_50_reason_51)->result), "may have run: a reason of a newer version");
}

TEST_F(Router, OversizedCommandIsNotSent) {
  start();
  EXPECT_EQ(router->execute({.key = remote_key, .body = std::string(kMaxCommandBytes, 'x')}).reason, Reason::kTooLarge);
  EXPECT_EQ(channel->sent, 0);
}

}  // namespace
}  // namespace multiplexer::cluster
