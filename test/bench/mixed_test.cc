// The feed's make-up, and the mixed workload against an in-memory NATS server that misbehaves.
#include <gtest/gtest.h>

#include <bitset>
#include <functional>
#include <map>
#include <set>
#include <sstream>

#include "bench/drivers/text.h"
#include "bench/feed.h"
#include "bench/payload.h"
#include "bench/runs.h"

namespace mxbench {
namespace {

TEST(Feed, EachSenderInterleavesTypesSizesAndKeys) {
  std::set<unsigned> keys;
  std::map<unsigned, std::set<unsigned>> types_by_sender;
  std::set<unsigned> sizes;
  unsigned same_type = 0;
  unsigned same_size = 0;
  for (std::uint32_t number = 0; number < Feed::kEvents; ++number) {
    const FeedEvent& event = Feed::get().event(number);
    keys.insert(event.key_number);
    sizes.insert(event.payload_bytes);
    types_by_sender[event.sender].insert(event.type);
    same_type += event.type == Feed::get().event(number + 1).type ? 1 : 0;
    same_size += event.payload_bytes == Feed::get().event(number + 1).payload_bytes ? 1 : 0;
  }
  EXPECT_EQ(types_by_sender.size(), 16U);
  for (const auto& [sender, types] : types_by_sender) {
    EXPECT_EQ(types.size(), 20U) << sender;
  }
  EXPECT_GT(keys.size(), 9'950U);
  EXPECT_EQ(*sizes.begin(), 40U);
  EXPECT_EQ(*sizes.rbegin(), 2048U);
  EXPECT_LT(same_type, Feed::kEvents / 18);
  EXPECT_LT(same_size, Feed::kEvents / 100);
}

// It routes by the subscriptions that it is sent. `fault` may change each delivery of an event, the first being 1.
class FaultyNats final : public Link {
 public:
  struct Delivery {
    std::uint64_t number;
    Id to;
    std::string bytes;
  };

  std::function<void(Delivery&)> fault = [](Delivery&) {};
  std::size_t most_bytes_at_once = 1 << 20;
  std::uint64_t events = 0;
  std::uint64_t deliveries = 0;
  std::uint64_t pongs = 0;

  Id connect(const Address& /*address*/) override {
    readable_.emplace_back();
    return static_cast<Id>(readable_.size() - 1);
  }

  std::size_t send(Id id, std::string_view bytes) override {
    for (std::string_view rest = bytes; !rest.empty();) {
      std::istringstream line{std::string(take_line(rest).value())};
      std::string verb;
      std::string subject;
      std::size_t size = 0;
      line >> verb >> subject >> size;
      if (verb == "SUB") {
        subscribers_[subject].push_back(id);
      } else if (verb == "PUB") {
        publish(subject, take_block(rest, size).value());
      } else if (verb == "PING") {
        readable_[id] += "PONG\r\n";
      } else if (verb == "PONG") {
        ++pongs;
      }
    }
    return bytes.size();
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    const std::size_t size = readable_[id].copy(buffer.data(), std::min(buffer.size(), most_bytes_at_once));
    readable_[id].erase(0, size);
    return size;
  }

  std::span<const Id> poll() override {
    listed_.clear();
    for (Id id = 0; id < readable_.size(); ++id) {
      if (!readable_[id].empty()) {
        listed_.push_back(id);
      }
    }
    return listed_;
  }

  void mute(Id /*id*/) override { FAIL() << "the feed has no stalled consumers"; }

 private:
  void publish(const std::string& subject, std::string_view payload) {
    const bool is_event = Stamp::at(payload.data()).mark == Mark::kEvent;
    events += is_event ? 1 : 0;
    for (const Id id : subscribers_[subject.substr(0, subject.rfind('.')) + ".*"]) {
      Delivery delivery{0, id, fmt::format("MSG {} 1 {}\r\n{}\r\n", subject, payload.size(), payload)};
      if (is_event) {
        delivery.number = ++deliveries;
        fault(delivery);
      }
      readable_[delivery.to] += delivery.bytes;
    }
  }

  std::map<std::string, std::vector<Id>> subscribers_;
  std::vector<std::string> readable_;
  std::vector<Id> listed_;
};

class MixedFaults : public testing::Test {
 protected:
  using Delivery = FaultyNats::Delivery;

  Result run() {
    Meter meter(std::nullopt, std::nullopt);
    return run_mixed(workload, nats, meter);
  }

  void expect_failure(std::string_view words) {
    try {
      run();
      ADD_FAILURE() << "the run passed";
    } catch (const std::runtime_error& error) {
      EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
    }
  }

  Workload workload{.system = System::kNats,
                    .shape = Shape::kMixed,
                    .warmup = Seconds(0),
                    .duration = Seconds(0.01),
                    .patience = Seconds(60),
                    .window = 64};
  FaultyNats nats;
};

TEST_F(MixedFaults, SoundFeedIsCountedExactlyThroughCutsAndPings) {
  nats.most_bytes_at_once = 997;
  nats.fault = [](Delivery& delivery) { delivery.bytes.insert(0, delivery.number % 1000 == 0 ? "PING\r\n" : ""); };
  const Result result = run();
  std::uint64_t first_pass = 0;
  for (std::uint32_t number = 0; number < Feed::kEvents; ++number) {
    first_pass += std::bitset<8>(Feed::get().event(number).consumers).count();
  }
  EXPECT_GT(result.messages, 0U);
  EXPECT_EQ(result.messages, nats.events - Feed::kEvents);
  EXPECT_EQ(result.deliveries, nats.deliveries - first_pass);
  EXPECT_EQ(nats.pongs, nats.deliveries / 1000);
}

TEST_F(MixedFaults, OneLostCopyFailsTheRun) {
  workload.patience = Seconds(1);
  nats.fault = [](Delivery& delivery) { delivery.bytes.resize(delivery.number == 7777 ? 0 : delivery.bytes.size()); };
  expect_failure("lost: 1 of");
}

TEST_F(MixedFaults, OneRepeatedCopyFailsTheRun) {
  nats.fault = [](Delivery& delivery) { delivery.bytes += delivery.number == 7777 ? delivery.bytes : ""; };
  expect_failure("duplicate");
}

TEST_F(MixedFaults, CopyThatNoFilterTakesFailsTheRun) {
  std::uint32_t stranger = 0;
  while ((Feed::get().event(0).consumers >> stranger & 1U) != 0) {
    ++stranger;
  }
  nats.fault = [=](Delivery& delivery) {
    delivery.to = delivery.number == 1 ? Feed::kSenders + stranger : delivery.to;
  };
  expect_failure("unwanted");
}

TEST_F(MixedFaults, TwoSwappedEventsOfOneSenderFailTheRun) {
  nats.fault = [held = Delivery{}](Delivery& delivery) mutable {
    if (delivery.number == 1) {
      held = {1, delivery.to, std::exchange(delivery.bytes, "")};
    } else if (delivery.to == held.to) {
      delivery.bytes += std::exchange(held.bytes, "");
    }
  };
  expect_failure("out of order");
}

TEST_F(MixedFaults, DamageIsFoundByTheSampledCheck) {
  nats.fault = [](Delivery& delivery) { delivery.bytes.end()[-3] ^= delivery.number > 77'777 ? 1 : 0; };
  expect_failure("damaged");
}

}  // namespace
}  // namespace mxbench
