// The generator against an in-memory relay that misbehaves: a run must fail, and say why.
#include <gtest/gtest.h>

#include <functional>
#include <thread>

#include "bench/payload.h"
#include "bench/runs.h"
#include "bench/servers.h"

namespace mxbench {
namespace {

constexpr std::size_t kPayloadBytes = 100;

// Connection 0 is the front. `fault` may change each message that leaves it, the first being number 1; probes,
// whose number varies, are not counted.
class FaultyRelay final : public Link {
 public:
  std::function<void(std::uint64_t number, std::string& message)> fault = [](auto, auto&) {};
  std::size_t most_bytes_at_once = 1 << 20;
  std::uint64_t forwarded = 0;

  void reset() {
    ends_.clear();
    forwarded = 0;
  }

  Id connect(const Address& /*address*/) override {
    ends_.emplace_back();
    return static_cast<Id>(ends_.size() - 1);
  }

  std::size_t send(Id id, std::string_view bytes) override {
    End& source = ends_[id];
    if (!std::exchange(source.greeted, true)) {
      source.readable += kRelayWelcome;
      return 1;
    }
    bytes = bytes.substr(0, most_bytes_at_once);
    for (source.written += bytes; source.written.size() >= kPayloadBytes; source.written.erase(0, kPayloadBytes)) {
      forward(id, source.written.substr(0, kPayloadBytes));
    }
    return bytes.size();
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    const std::size_t size = ends_[id].readable.copy(buffer.data(), std::min(buffer.size(), most_bytes_at_once));
    ends_[id].readable.erase(0, size);
    return size;
  }

  std::span<const Id> poll() override {
    listed_.clear();
    for (Id id = 0; id < ends_.size(); ++id) {
      if (!ends_[id].readable.empty()) {
        listed_.push_back(id);
      }
    }
    return listed_;
  }

  void mute(Id /*id*/) override { FAIL() << "the relay has no stalled consumers"; }

 private:
  struct End {
    bool greeted = false;
    std::string written;
    std::string readable;
  };

  void forward(Id source, std::string message) {
    if (source != 0) {
      ends_[0].readable += message;
      return;
    }
    if (Stamp::at(message.data()).mark != Mark::kProbe) {
      fault(++forwarded, message);
    }
    for (Id id = 1; id < ends_.size(); ++id) {
      ends_[id].readable += message;
    }
  }

  std::vector<End> ends_;
  std::vector<Id> listed_;
};

class Faults : public testing::Test {
 protected:
  Result run() {
    Meter meter(std::nullopt, std::nullopt);
    return workload.shape == Shape::kStream ? run_stream(workload, relay, meter)
                                            : run_round_trips(workload, relay, meter);
  }

  void expect_failure(std::string_view words) {
    try {
      run();
      ADD_FAILURE() << "the run passed";
    } catch (const std::runtime_error& error) {
      EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
    }
  }

  // A stream of exactly 2000 events, however slow the machine.
  Workload workload{.system = System::kRelay,
                    .payload_bytes = kPayloadBytes,
                    .warmup = Seconds(0),
                    .duration = Seconds(1.0 / 64),
                    .patience = Seconds(60),
                    .window = 64,
                    .rate = 128'000};
  FaultyRelay relay;
};

TEST_F(Faults, SoundStreamIsCountedExactlyHoweverItsBytesAreCut) {
  workload.consumers = 3;
  for (const std::size_t cut : {7, 99, 101, 4096}) {
    relay.reset();
    relay.most_bytes_at_once = cut;
    const Result result = run();
    EXPECT_EQ(relay.forwarded, 2000U);
    EXPECT_EQ(result.messages, 2000U);
    EXPECT_EQ(result.deliveries, 6000U);
    EXPECT_EQ(result.latency_ns.count(), 6000U);
  }
}

TEST_F(Faults, FlatOutStreamReportsWhatItSent) {
  workload.rate = 0;
  const Result result = run();
  EXPECT_GT(result.messages, 0U);
  EXPECT_EQ(result.messages, relay.forwarded);
}

TEST_F(Faults, OneLostEventFailsTheRun) {
  workload.patience = Seconds(1);
  relay.fault = [](std::uint64_t number, std::string& message) { message.resize(number == 777 ? 0 : kPayloadBytes); };
  expect_failure("lost: 1 of");
}

TEST_F(Faults, OneRepeatedEventFailsTheRun) {
  relay.fault = [](std::uint64_t number, std::string& message) { message += number == 777 ? message : ""; };
  expect_failure("duplicate");
}

TEST_F(Faults, TwoSwappedEventsFailTheRun) {
  relay.fault = [held = std::string()](std::uint64_t number, std::string& message) mutable {
    if (number == 777) {
      held = std::exchange(message, "");
    } else if (number == 778) {
      message += held;
    }
  };
  expect_failure("out of order: consumer 0 got message 776 after message 777");
}

TEST_F(Faults, DamageIsFoundByTheSampledCheck) {
  relay.fault = [](std::uint64_t number, std::string& message) { message.back() ^= number > 777 ? 1 : 0; };
  expect_failure("damaged");
}

TEST_F(Faults, StallIsChargedToEveryEventThatFellDueDuringIt) {
  relay.fault = [](std::uint64_t number, std::string& /*message*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(number == 1 ? 100 : 0));
  };
  // All were due within 16 ms of the start. Timed from when they were sent, only the first few would be late.
  EXPECT_GE(run().latency_ns.percentile(1), 84'000'000U);
}

TEST_F(Faults, RoundTripsAreEachTimed) {
  workload.shape = Shape::kRoundTrip;
  relay.most_bytes_at_once = 33;
  const Result result = run();
  EXPECT_GT(result.messages, 0U);
  EXPECT_EQ(result.latency_ns.count(), result.messages);
  EXPECT_EQ(result.messages + 1, relay.forwarded);  // Even the shortest warm-up makes one.
}

TEST_F(Faults, RepeatedRequestFailsTheRun) {
  workload.shape = Shape::kRoundTrip;
  relay.fault = [](std::uint64_t /*number*/, std::string& message) { message += message; };
  expect_failure("came twice");
}

TEST_F(Faults, LostRequestFailsTheRun) {
  workload.shape = Shape::kRoundTrip;
  workload.patience = Seconds(1);
  relay.fault = [](std::uint64_t /*number*/, std::string& message) { message.clear(); };
  expect_failure("got no reply");
}

}  // namespace
}  // namespace mxbench
