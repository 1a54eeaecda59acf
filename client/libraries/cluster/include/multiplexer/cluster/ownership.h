// This node's share of one lease group's partitions: takes, renews and hands over their leases. Any thread; start()
// adds one thread for each of renew(), reconcile() and notify(), so that neither a slow store nor a slow callback
// holds up the others.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "multiplexer/cluster/membership.h"
#include "multiplexer/cluster/route_table.h"

namespace multiplexer::cluster {

struct Tenure;

// The right to work on a partition. While one exists, a handover waits for it, drain_timeout at most.
class Claim {
 public:
  Claim() = default;
  Claim(Claim&& other) noexcept = default;
  Claim& operator=(Claim&& other) noexcept;
  ~Claim();

  // Whether the claim was granted.
  explicit operator bool() const { return tenure_ != nullptr; }
  // Whether no other node can own the partition at this instant. Long work asks again as it goes.
  bool valid() const;
  // The fencing token; 0 for a claim that was not granted.
  std::uint64_t token() const;

 private:
  friend class PartitionOwnership;
  explicit Claim(std::shared_ptr<Tenure> tenure);

  std::shared_ptr<Tenure> tenure_;
};

enum class LossReason {
  kHandedOver,    // the work in hand is done and the lease is still held: the moment to save state
  kDrainTimeout,  // handed over with work still in hand
  kExpired,       // not renewed in time
  kTaken,         // the store no longer shows it as ours
  kStopped,
};
const char* to_string(LossReason reason);

// Called one at a time, from notify() and stop(). Each on_gain that returns is followed by exactly one on_loss.
struct OwnershipCallbacks {
  // Claims are granted once this has returned. If it throws, a later reconcile tries again with a new token.
  std::function<void(const Lease&)> on_gain;
  // No claim is valid any more. Except after kHandedOver, work that began earlier may still be running.
  std::function<void(const Lease&, LossReason)> on_loss;
};

class PartitionOwnership {
 public:
  // Joins the group `context` of the membership's service. The membership must outlive this.
  PartitionOwnership(ServiceMembership& membership, std::string context, std::uint32_t partitions = kDefaultPartitions,
                     OwnershipCallbacks callbacks = {});
  ~PartitionOwnership();

  void start();
  // Gives everything up at once and leaves the group. A lease with work in hand is left to expire. Not from a callback.
  void stop();

  // Tells the other nodes, serves on for one read interval while they learn of it, then hands every partition over.
  void begin_drain();
  bool draining() const { return draining_; }
  // Whether a drain has released every lease.
  bool drained() const { return drained_; }

  // Granted when the partition is being served here. Never waits for the store.
  Claim claim(std::uint32_t partition);
  // The partitions being served here.
  std::vector<Lease> owned() const;

  std::shared_ptr<const RouteTable> routes() const;
  // Asks for the routes to be read soon: after an eighth of the read interval at the latest.
  void suspect_routes();

  // The steps that start() repeats, for a program that drives them itself; each from one thread at a time.
  // Failures of the store are reported to the observer.
  RenewalRound renew();
  // Reads the leases, takes and releases what it should. True when it waits for a partition that another node holds.
  bool reconcile();
  // Ends what has expired or drained, and runs the callbacks. Returns how soon it must run again.
  Duration notify();

  const LeaseGroup& group() const { return group_; }
  ServiceMembership& membership() const { return membership_; }

 private:
  struct Plan {
    std::vector<std::uint32_t> acquire;
    std::vector<Lease> release;
    bool waiting = false;
  };

  Duration read_when_due();
  std::vector<Lease> refresh_routes(const MemberView& view);
  Plan plan(const std::vector<Lease>& stored);
  void acquire(std::span<const std::uint32_t> partitions);
  void release(std::span<const Lease> leases, Duration deadline);
  void announce_gain(const std::shared_ptr<Tenure>& tenure);
  void announce_loss(const std::shared_ptr<Tenure>& tenure);
  void end_if_expired(Tenure& tenure, Duration now);
  void end_if_due(Tenure& tenure, Duration now);
  void report(const std::string& what, const std::string& cause) const;

  ServiceMembership& membership_;
  const LeaseGroup group_;
  const ClusterOptions& options_;
  const Clock& clock_;
  const OwnershipCallbacks callbacks_;

  mutable std::mutex mutex_;                      // never held across a store call or a callback
  std::vector<std::shared_ptr<Tenure>> tenures_;  // by partition
  std::shared_ptr<const RouteTable> routes_;
  std::size_t expired_since_round_ = 0;
  Duration hand_over_at_{};

  std::atomic<bool> draining_ = false;
  std::atomic<bool> drained_ = false;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> reconcile_wanted_ = true;
  std::atomic<bool> routes_suspect_ = false;

  // The reconcile thread's.
  Duration next_reconcile_at_{};
  Duration next_refresh_at_{};

  const std::unique_ptr<Ticker> renewals_;
  const std::unique_ptr<Ticker> reconciles_;
  const std::unique_ptr<Ticker> notifications_;
};

}  // namespace multiplexer::cluster
