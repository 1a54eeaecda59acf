// CommandIntake: what a topic's owner does with commands that come before, or without, its lease.
#include "client/libraries/cluster/wire.h"
#include "multiplexer/cluster/command_intake.h"
#include "test/cluster/stepped.h"

namespace multiplexer::cluster {
namespace {

// Node 1 owns everything. Node 2, which has the intake, has not taken a step yet.
class Intake : public SteppedTest {
 protected:
  void start() {
    join();
    settle();
    runner.emplace(join().ownership, [this](const Command& command, const Claim&) { return ran += command.body; });
    intake.emplace(*runner);
  }

  Awaited<std::string> arrive(const std::string& body, Deadline deadline = in(1h)) {
    Awaited<std::string> receipt;
    intake->handle(*encode_command({1}, {.key = key, .body = body, .deadline = deadline}), receipt.sink());
    return receipt;
  }

  static CommandResult result_of(const Awaited<std::string>& receipt) { return decode_reply(receipt.get())->result; }

  std::string key = key_of(2, 2);
  std::string ran;
  std::optional<CommandRunner> runner;
  std::optional<CommandIntake> intake;
};

TEST_F(Intake, HoldsCommandsInOrderUntilTheLeaseComes) {
  start();
  arrive("a");
  arrive("b");
  EXPECT_EQ(intake->held(), 2u);
  settle();
  EXPECT_EQ(result_of(arrive("c")).body, "abc");
  EXPECT_EQ(intake->held(), 0u);
}

TEST_F(Intake, HeldCommandEndsAtItsDeadlineAtTheLimitOrAtAStop) {
  options.max_queued_commands = 1;
  start();
  EXPECT_EQ(describe(result_of(arrive("late", in(30ms)))), "not run: deadline passed");
  const auto held = arrive("held");
  EXPECT_EQ(result_of(arrive("one too many")).reason, Reason::kOverloaded);
  intake->stop();
  EXPECT_EQ(describe(result_of(held)), "not run: draining");
  EXPECT_EQ(ran, "");
}

TEST_F(Intake, CommandOvertakenByAThirdOwnerIsRefused) {
  key = key_of(3, 3);
  start();
  nodes[1].membership.read();
  nodes[1].ownership.reconcile();
  const auto held = arrive("a");
  nodes[1].frozen = true;
  join();
  settle();
  nodes[1].step();
  EXPECT_EQ(describe(result_of(held)), "not run: not the owner");
}

TEST_F(Intake, CommandThatMissedTheOutgoingOwnerIsRefusedOnceTheNextServes) {
  key = key_of(3, 3);
  start();
  nodes[0].ownership.begin_drain();
  pass(1s);
  join().step();
  nodes[1].membership.read();
  nodes[1].ownership.reconcile();
  const auto held = arrive("a");
  settle();
  EXPECT_EQ(describe(result_of(held)), "not run: not the owner");
}

TEST_F(Intake, FailureWithNoReceiptGoesToTheObserver) {
  start();
  intake->handle(*encode_command({1, "", true}, {.key = "k\n", .deadline = in(-1s)}), nullptr);
  intake->handle("\xff", nullptr);
  EXPECT_HAS(nodes[1].errors.at(0), "key \"k\\n\": not run: deadline passed");
  EXPECT_HAS(nodes[1].errors.at(1), "not a command");
}

}  // namespace
}  // namespace multiplexer::cluster
