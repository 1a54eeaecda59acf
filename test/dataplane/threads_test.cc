// What the rig cannot show: the hand-over, the sleep handshake and the mailboxes on real threads.
#include <condition_variable>
#include <thread>

#include "test/rig/sample.h"

namespace mx::rig {
namespace {

using dataplane::ShardMessage;

// A sleep that only a wake-up ends, unless that was lost.
class Bed {
 public:
  void wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_one();
  }

  void sleep() {
    std::unique_lock lock(mutex_);
    if (overslept) return;
    overslept = !changed_.wait_for(lock, 30s, [this] { return std::exchange(woken_, false); });
  }

  bool overslept = false;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
};

void run_threads(unsigned count, const std::function<void(unsigned)>& work) {
  std::vector<std::jthread> threads;
  for (unsigned index = 0; index < count; ++index) threads.emplace_back(work, index);
}

TEST(Threads, AnInboxKeepsEachProducersOrderAndLosesNothing) {
  constexpr unsigned kProducers = 3;
  constexpr unsigned kEach = 20'000;
  dataplane::MpscQueue<std::pair<unsigned, unsigned>> inbox;
  std::array<unsigned, kProducers> next{};
  std::atomic<unsigned> producing = kProducers;
  const auto take = [&](const auto& item) { ASSERT_EQ(item.second, next[item.first]++); };
  run_threads(kProducers + 1, [&](unsigned index) {
    if (index == kProducers) {
      while (producing > 0) {
        if (!inbox.drain(take)) std::this_thread::yield();
      }
      return;
    }
    for (unsigned number = 0; number < kEach; ++number) inbox.push({index, number});
    --producing;
  });
  inbox.drain(take);
  for (const unsigned taken : next) EXPECT_EQ(taken, kEach);
}

TEST(Threads, NoWakeUpIsLostInALongRally) {
  constexpr int kStrokes = 10'000;
  struct Player {
    dataplane::Doorbell doorbell;
    dataplane::MpscQueue<int> balls;
    Bed bed;
  };
  std::array<Player, 2> players;
  for (Player& player : players) player.doorbell.connect([&player] { player.bed.wake(); });
  players[0].balls.push(0);
  run_threads(2, [&](unsigned index) {
    Player& self = players[index];
    Player& other = players[1 - index];
    for (int strokes = 0; strokes < kStrokes;) {
      self.doorbell.sleep_unless([&] { return !self.balls.empty(); }, [&] { self.bed.sleep(); });
      self.balls.drain([&](int) {
        other.balls.push(++strokes);
        other.doorbell.ring();
      });
    }
  });
  EXPECT_FALSE(players[0].bed.overslept || players[1].bed.overslept);
}

// The narrowest case, forced: the work comes after the sleeper has looked and before it lies down.
TEST(Threads, ARingBetweenTheLastLookAndTheSleepWakes) {
  dataplane::Doorbell doorbell;
  int wakes = 0;
  doorbell.connect([&] { ++wakes; });
  doorbell.ring();
  EXPECT_EQ(wakes, 0) << "a thread that is awake costs the ringer nothing";
  const auto look = [&] {
    run_threads(2, [&](unsigned) { doorbell.ring(); });
    return false;
  };
  doorbell.sleep_unless(look, [&] { EXPECT_EQ(wakes, 1); });
}

// Sends numbered parcels to all other shards as fast as its credit allows, and checks theirs.
class Correspondent {
 public:
  static constexpr unsigned kShards = 3;
  static constexpr unsigned kParcels = 3000;

  Correspondent(dataplane::SharedState& shared, unsigned shard,
                const std::shared_ptr<const dataplane::RulesTable>& rules)
      : transport_(weather_, shared.shards[shard].counters), context_(shared, shard, transport_, rules) {
    shared.shards[shard].doorbell.connect([this] { bed.wake(); });
  }

  void run() {
    for (;;) {
      for (int burst = 0; burst < 7 && may_send(); ++burst) send(contents(context_.shard, sent_++));
      mail_.collect([&](unsigned from, const ShardMessage& message) {
        if (message.kind != ShardMessage::Kind::kFrames) return;
        damaged += message.run().bytes == contents(from, next_[from]++) ? 0 : 1;
        ++received_;
      });
      mail_.publish();
      if (sent_ == kParcels && received_ == (kShards - 1) * kParcels) return;
      context_.shared.shards[context_.shard].doorbell.sleep_unless([&] { return may_send() || mail_.has_incoming(); },
                                                                   [&] { bed.sleep(); });
    }
  }

  Bed bed;
  unsigned damaged = 0;

 private:
  // One in five is large enough to be shared rather than copied.
  static std::string contents(unsigned from, unsigned number) {
    return std::to_string(number) + std::string(number % 5 == 0 ? 20'000 : number % 200, static_cast<char>('a' + from));
  }

  bool may_send() const {
    for (unsigned shard = 0; shard < kShards; ++shard) {
      if (mail_.over_credit(shard)) return false;
    }
    return sent_ < kParcels;
  }

  void send(const std::string& bytes) {
    dataplane::Block* const block = context_.pool.copy_of(bytes);
    for (unsigned shard = 0; shard < kShards; ++shard) {
      if (shard != context_.shard) mail_.post_frames(shard, {block->bytes(), block}, {});
    }
    context_.pool.release(block);
  }

  Weather weather_;
  FakeTransport transport_;
  dataplane::ShardContext context_;
  dataplane::Mailboxes mail_{context_};
  unsigned sent_ = 0;
  unsigned received_ = 0;
  std::array<unsigned, kShards> next_{};
};

TEST(Threads, MailArrivesWholeAndInOrderUnderCreditAndEveryBlockComesBack) {
  const dataplane::SystemClock clock;
  dataplane::SharedState shared({.shards = Correspondent::kShards}, clock);
  {
    const auto rules = control::load_rules(kRules, "rules")->table;
    std::deque<Correspondent> shards;
    for (unsigned shard = 0; shard < Correspondent::kShards; ++shard) shards.emplace_back(shared, shard, rules);
    run_threads(Correspondent::kShards, [&](unsigned shard) { shards[shard].run(); });
    for (const Correspondent& shard : shards) {
      EXPECT_FALSE(shard.bed.overslept);
      EXPECT_EQ(shard.damaged, 0U);
    }
  }
  std::int64_t balance_bytes = 0;
  for (const dataplane::PerShard& shard : shared.shards) balance_bytes += shard.pool.balance_bytes();
  EXPECT_EQ(balance_bytes, 0);
}

}  // namespace
}  // namespace mx::rig
