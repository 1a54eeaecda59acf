// Nodes with no threads of their own, on a clock that the test steps and a store that it can cut off.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <future>

#include "multiplexer/cluster/command.h"
#include "multiplexer/cluster/memory_lease_store.h"
#include "multiplexer/cluster/ownership.h"

namespace multiplexer::cluster {

using namespace std::chrono_literals;

struct FakeClock {
  std::atomic<Duration> now = Duration(1h);

  Clock clock() {
    return [this] { return now.load(); };
  }
  void advance(Duration by) { now = now.load() + by; }
};

// What `call` throws, or "" when it returns.
inline std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

#define EXPECT_HAS(text, part) \
  EXPECT_PRED2([](const std::string& a, const std::string& b) { return a.find(b) != a.npos; }, text, part)

// Carries a value from a callback to the test's thread.
template <typename Value>
class Awaited {
 public:
  auto sink() {
    return [promise = promise_](const Value& value) { promise->set_value(value); };
  }
  bool ready() const { return future_.wait_for(0s) == std::future_status::ready; }
  const Value& get() const {
    if (future_.wait_for(60s) != std::future_status::ready) throw std::runtime_error("the callback never ran");
    return future_.get();
  }

 private:
  std::shared_ptr<std::promise<Value>> promise_ = std::make_shared<std::promise<Value>>();
  std::shared_future<Value> future_ = promise_->get_future();
};

// One node's way to the shared store.
class StoreLink : public LeaseStore {
 public:
  explicit StoreLink(LeaseStore& store) : store_(store) {}

  bool cut = false;
  std::function<void()> before_answer;  // runs after the store has acted; may throw, or step the clock
  std::map<std::string, int> calls;
  std::size_t largest_batch = 0;

  void heartbeat(const std::string& service, const Member& member, Duration ttl) override {
    ask("heartbeat").heartbeat(service, member, ttl);
  }
  void leave(const std::string& service, NodeId node) override { ask("leave").leave(service, node); }
  std::vector<Member> members(const std::string& service) override { return ask("members").members(service); }
  std::vector<Lease> leases(const LeaseGroup& group) override { return ask("leases").leases(group); }
  std::vector<Lease> acquire(const LeaseGroup& group, NodeId node, std::span<const std::uint32_t> partitions,
                             Duration ttl) override {
    largest_batch = std::max(largest_batch, partitions.size());
    return answer(ask("acquire").acquire(group, node, partitions, ttl));
  }
  std::vector<Lease> renew(const LeaseGroup& group, NodeId node, Duration ttl) override {
    return answer(ask("renew").renew(group, node, ttl));
  }
  void release(const LeaseGroup& group, std::span<const Lease> leases) override {
    ask("release").release(group, leases);
  }

 private:
  LeaseStore& ask(const std::string& call) {
    ++calls[call];
    if (cut) throw StoreError("cut off");
    return store_;
  }
  std::vector<Lease> answer(std::vector<Lease> leases) const {
    if (before_answer) before_answer();
    return leases;
  }

  LeaseStore& store_;
};

inline constexpr std::uint32_t kSteppedPartitions = 32;

struct SteppedNode {
  SteppedNode(LeaseStore& store, FakeClock& time, NodeId id, const ClusterOptions& options, std::uint32_t partitions)
      : link(store),
        membership(link, "shop", id, "node" + std::to_string(id), options,
                   {.on_renewal = [this](const RenewalRound& round) { rounds.push_back(round); },
                    .on_error = [this](const std::string& text) { errors.push_back(text); }},
                   time.clock()),
        ownership(membership, "orders", partitions,
                  {.on_gain =
                       [this](const Lease& lease) {
                         if (on_gain) on_gain(lease);
                         gains.push_back(lease);
                       },
                   .on_loss =
                       [this](const Lease& lease, LossReason reason) {
                         if (on_loss) on_loss(lease);
                         losses.emplace_back(lease, reason);
                       }}) {}
  ~SteppedNode() { on_loss = nullptr; }

  void step() {
    membership.heartbeat();
    membership.read();
    ownership.renew();
    ownership.reconcile();
    ownership.notify();
  }

  std::vector<Lease> gains;
  std::vector<std::pair<Lease, LossReason>> losses;
  std::vector<RenewalRound> rounds;
  std::vector<std::string> errors;
  std::function<void(const Lease&)> on_gain;
  std::function<void(const Lease&)> on_loss;
  bool frozen = false;

  StoreLink link;
  ServiceMembership membership;
  PartitionOwnership ownership;
};

class SteppedTest : public ::testing::Test {
 protected:
  SteppedNode& join(std::uint32_t partitions = kSteppedPartitions) {
    return nodes.emplace_back(store, time, nodes.size() + 1, options, partitions);
  }

  // Enough steps for a handover, with no time passing.
  void settle() {
    for (int round = 0; round < 4; ++round) {
      for (SteppedNode& node : nodes) {
        if (!node.frozen) node.step();
      }
    }
  }

  void pass(std::chrono::seconds span) {
    for (; span > 0s; --span) {
      time.advance(1s);
      settle();
    }
  }

  // A key that the rendezvous function gives to `owner` among the nodes 1 to `count`.
  static std::string key_of(NodeId owner, NodeId count) {
    std::vector<NodeId> ids;
    for (NodeId id = 1; id <= count; ++id) ids.push_back(id);
    for (int number = 0; number < 10'000; ++number) {
      std::string key = "key" + std::to_string(number);
      if (rendezvous_owner(ids, partition_of(key, kSteppedPartitions)) == owner) return key;
    }
    throw std::logic_error("the node wins no partition");
  }

  static Deadline in(std::chrono::milliseconds span) {
    return std::chrono::ceil<Deadline::duration>(std::chrono::system_clock::now() + span);
  }

  FakeClock time;
  MemoryLeaseStore store{time.clock()};
  ClusterOptions options;
  std::deque<SteppedNode> nodes;
};

}  // namespace multiplexer::cluster
