// This node's share of one lease group's partitions. Any thread; its own three threads run renew(), reconcile() and
// notify().
#include "multiplexer/cluster/ownership.h"

#include <algorithm>

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/ticker.h"

namespace multiplexer::cluster {

// One lease of one partition, from its acquisition until the partition may be acquired or released again.
struct Tenure {
  enum class Phase {
    kGained,    // on_gain is due
    kServing,   // claims are granted
    kDraining,  // a handover waits for the claims
    kLost,      // on_loss is due
    kSettling,  // claims that outlived the tenure get until `wait_until`
  };

  Tenure(const Lease& acquired, Duration until, Clock monotonic)
      : lease(acquired), clock(std::move(monotonic)), valid_until(until) {}

  bool ended() const { return phase == Phase::kLost || phase == Phase::kSettling; }

  void end(LossReason why, Duration settle_until) {
    valid_until = Duration::min();
    phase = Phase::kLost;
    reason = why;
    wait_until = settle_until;
  }

  // Claims use these without the ownership's lock, and may outlive it.
  const Lease lease;
  const Clock clock;
  std::atomic<Duration> valid_until;
  std::atomic<std::size_t> claims = 0;

  // Under the ownership's lock.
  Phase phase = Phase::kGained;
  LossReason reason = LossReason::kStopped;
  Duration wait_until{};

  bool announced = false;  // on_gain has returned; the notifying thread's
};

namespace {

// Claims do not know their ownership, so a handover looks for the last one to go.
constexpr Duration kClaimPoll = std::chrono::milliseconds(2);

// While a handover or a command waits on the store, it is read this many times an interval.
constexpr int kHurriedReads = 8;

LeaseGroup validated(LeaseGroup group) {
  group.validate();
  return group;
}

}  // namespace

Claim::Claim(std::shared_ptr<Tenure> tenure) : tenure_(std::move(tenure)) { ++tenure_->claims; }

Claim& Claim::operator=(Claim&& other) noexcept {
  Claim previous(std::move(other));
  tenure_.swap(previous.tenure_);
  return *this;
}

Claim::~Claim() {
  if (tenure_) --tenure_->claims;
}

bool Claim::valid() const {
  if (!tenure_) return false;
  const Duration now = tenure_->clock();
  return now < tenure_->valid_until.load();
}

std::uint64_t Claim::token() const { return tenure_ ? tenure_->lease.token : 0; }

const char* to_string(LossReason reason) {
  switch (reason) {
    case LossReason::kHandedOver:
      return "handed over";
    case LossReason::kDrainTimeout:
      return "drain timeout";
    case LossReason::kExpired:
      return "expired";
    case LossReason::kTaken:
      return "taken";
    case LossReason::kStopped:
      return "stopped";
  }
  return "unknown";
}

PartitionOwnership::PartitionOwnership(ServiceMembership& membership, std::string context, std::uint32_t partitions,
                                       OwnershipCallbacks callbacks)
    : membership_(membership),
      group_(validated({membership.service(), std::move(context), partitions})),
      options_(membership.options()),
      clock_(membership.clock()),
      callbacks_(std::move(callbacks)),
      tenures_(partitions),
      routes_(std::make_shared<RouteTable>(group_, std::vector<Member>(), std::span<const Lease>(), clock_())),
      renewals_(std::make_unique<Ticker>([this] {
        const RenewalRound round = renew();
        return (round.failed == 0 ? options_.renew_interval : options_.renew_interval / 4) - round.duration;
      })),
      reconciles_(std::make_unique<Ticker>([this] { return read_when_due(); })),
      notifications_(std::make_unique<Ticker>([this] { return notify(); })) {
  membership_.join_group(group_, [this] {
    reconcile_wanted_ = true;
    reconciles_->wake();
  });
}

PartitionOwnership::~PartitionOwnership() { stop(); }

void PartitionOwnership::start() {
  notifications_->start();
  renewals_->start();
  reconciles_->start();
}

void PartitionOwnership::stop() {
  if (stopped_.exchange(true)) return;
  reconciles_->stop();
  notifications_->stop();
  const auto end_now = [this](Tenure& tenure) {
    end_if_due(tenure, clock_());
    if (!tenure.ended()) tenure.end(LossReason::kStopped, {});
  };
  std::unique_lock lock(mutex_);
  for (const auto& tenure : tenures_) {
    if (tenure && tenure->phase != Tenure::Phase::kDraining) end_now(*tenure);
  }
  // The renewals go on, since on_loss may take its time saving the state of those that were being handed over.
  for (const auto& tenure : tenures_) {
    if (!tenure) continue;
    end_now(*tenure);
    if (tenure->phase != Tenure::Phase::kLost) continue;
    lock.unlock();
    announce_loss(tenure);
    lock.lock();
  }
  std::vector<Lease> idle;
  for (auto& tenure : tenures_) {
    if (tenure && tenure->claims == 0) idle.push_back(tenure->lease);
    tenure = nullptr;
  }
  lock.unlock();
  renewals_->stop();
  try {
    release(idle, clock_() + options_.reconcile_timeout);
  } catch (...) {
    report("releasing", current_error());
  }
  membership_.leave_group(group_.context);
}

void PartitionOwnership::begin_drain() {
  {
    const std::lock_guard lock(mutex_);
    if (draining_) return;
    hand_over_at_ = clock_() + options_.read_interval();
    draining_ = true;
  }
  membership_.drain_group(group_.context);
}

Claim PartitionOwnership::claim(std::uint32_t partition) {
  const std::lock_guard lock(mutex_);
  const auto& tenure = tenures_.at(partition);
  if (!tenure || tenure->phase != Tenure::Phase::kServing || clock_() >= tenure->valid_until.load()) return {};
  return Claim(tenure);
}

std::vector<Lease> PartitionOwnership::owned() const {
  const std::lock_guard lock(mutex_);
  const Duration now = clock_();
  std::vector<Lease> leases;
  for (const auto& tenure : tenures_) {
    if (tenure && tenure->phase == Tenure::Phase::kServing && now < tenure->valid_until.load()) {
      leases.push_back(tenure->lease);
    }
  }
  return leases;
}

std::shared_ptr<const RouteTable> PartitionOwnership::routes() const {
  const std::lock_guard lock(mutex_);
  return routes_;
}

void PartitionOwnership::suspect_routes() {
  if (!routes_suspect_.exchange(true)) reconciles_->wake();
}

RenewalRound PartitionOwnership::renew() {
  RenewalRound round{group_, membership_.node()};
  const Duration began_at = clock_();
  // Taken before the request: its answer need not show a lease that is acquired while it is under way.
  std::vector<std::shared_ptr<Tenure>> held;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& tenure : tenures_) {
      if (tenure) held.push_back(tenure);
    }
  }
  std::vector<std::uint64_t> tokens(group_.partitions);
  bool answered = true;
  try {
    // Ended tenures count: on_loss may be saving state under a lease that is still ours.
    if (!held.empty()) {
      for (const Lease& lease : membership_.store().renew(group_, round.node, options_.lease_ttl)) {
        tokens.at(lease.partition) = lease.token;
      }
    }
  } catch (...) {
    answered = false;
    report("renewing", current_error());
  }
  {
    const std::lock_guard lock(mutex_);
    const Duration now = clock_();
    for (const auto& tenure : held) {
      end_if_expired(*tenure, now);  // a late answer does not revive what has lapsed
      if (tenure->ended()) continue;
      ++round.leases;
      if (!answered) {
        ++round.failed;
      } else if (tokens[tenure->lease.partition] == tenure->lease.token) {
        tenure->valid_until = began_at + options_.serving_time();
      } else {
        tenure->end(LossReason::kTaken, now);
        ++round.lost;
      }
    }
    round.leases += expired_since_round_;
    round.lost += std::exchange(expired_since_round_, 0);
    round.duration = now - began_at;
  }
  notifications_->wake();
  try {
    if (membership_.observer().on_renewal) membership_.observer().on_renewal(round);
  } catch (...) {
    report("on_renewal", current_error());
  }
  return round;
}

Duration PartitionOwnership::read_when_due() {
  const Duration now = clock_();
  const Duration hurried = options_.read_interval() / kHurriedReads;
  const auto refresh_at = [&] {
    return routes_suspect_ ? next_refresh_at_ - options_.route_refresh_interval + hurried : next_refresh_at_;
  };
  if (reconcile_wanted_.exchange(false) || now >= next_reconcile_at_) {
    routes_suspect_ = false;
    next_refresh_at_ = now + options_.route_refresh_interval;
    next_reconcile_at_ = now + (reconcile() ? hurried : options_.reconcile_interval);
  } else if (now >= refresh_at()) {
    routes_suspect_ = false;
    next_refresh_at_ = now + options_.route_refresh_interval;
    try {
      if (const auto view = membership_.view()) refresh_routes(*view);
    } catch (...) {
      report("reading the leases", current_error());
    }
  }
  return std::min(next_reconcile_at_, refresh_at()) - clock_();
}

std::vector<Lease> PartitionOwnership::refresh_routes(const MemberView& view) {
  const Duration read_at = clock_();
  std::vector<Lease> stored = membership_.store().leases(group_);
  auto routes = std::make_shared<const RouteTable>(group_, view.members, stored, read_at);
  const std::lock_guard lock(mutex_);
  routes_ = std::move(routes);
  return stored;
}

bool PartitionOwnership::reconcile() {
  const auto view = membership_.view();
  if (!view || stopped_) return false;
  const Duration deadline = clock_() + options_.reconcile_timeout;
  try {
    const std::vector<Lease> stored = refresh_routes(*view);
    if (clock_() - view->read_at >= options_.member_ttl) return false;  // too old to say who should own what
    const Plan steps = plan(stored);
    notifications_->wake();
    release(steps.release, deadline);
    for (std::span<const std::uint32_t> rest = steps.acquire; !rest.empty() && !stopped_;) {
      if (clock_() >= deadline) throw StoreError("reconcile_timeout passed");
      const std::size_t count = std::min(rest.size(), options_.lease_parallelism);
      acquire(rest.first(count));
      rest = rest.subspan(count);
    }
    if (!steps.acquire.empty() || !steps.release.empty()) refresh_routes(*view);
    return steps.waiting;
  } catch (...) {
    report("reconciling", current_error());
    return false;
  }
}

PartitionOwnership::Plan PartitionOwnership::plan(const std::vector<Lease>& stored) {
  const NodeId self = membership_.node();
  std::vector<Lease> leases(group_.partitions);
  for (const Lease& lease : stored) leases.at(lease.partition) = lease;
  const auto table = routes();
  std::vector<bool> assigned(group_.partitions);
  for (std::uint32_t partition = 0; partition < group_.partitions; ++partition) {
    assigned[partition] = table->assignee(partition) == self;
  }

  Plan steps;
  const std::lock_guard lock(mutex_);
  const Duration now = clock_();
  const bool lingering = draining_ && now < hand_over_at_;
  bool holds_any = false;
  for (std::uint32_t partition = 0; partition < group_.partitions; ++partition) {
    const bool wanted = assigned[partition] && !draining_;
    const Lease& lease = leases[partition];
    if (const auto& tenure = tenures_[partition]) {
      holds_any = true;
      if (!wanted && !lingering && tenure->phase == Tenure::Phase::kServing) {
        tenure->phase = Tenure::Phase::kDraining;
        tenure->wait_until = now + options_.drain_timeout;
      }
    } else if (!wanted) {
      // Ours in the store with no tenure here: handed over, expired, or acquired by a request whose answer was lost.
      if (lease.holder == self) steps.release.push_back(lease);
    } else if (lease.token == 0 || lease.holder == self) {
      steps.acquire.push_back(partition);
    } else {
      steps.waiting = true;
    }
  }
  if (draining_) {
    drained_ = !holds_any && steps.release.empty();
    steps.waiting = !drained_;
  }
  return steps;
}

void PartitionOwnership::acquire(std::span<const std::uint32_t> partitions) {
  const Duration valid_until = clock_() + options_.serving_time();
  const auto taken = membership_.store().acquire(group_, membership_.node(), partitions, options_.lease_ttl);
  const std::lock_guard lock(mutex_);
  for (const Lease& lease : taken) tenures_.at(lease.partition) = std::make_shared<Tenure>(lease, valid_until, clock_);
  notifications_->wake();
}

void PartitionOwnership::release(std::span<const Lease> leases, Duration deadline) {
  while (!leases.empty()) {
    if (clock_() >= deadline) throw StoreError("reconcile_timeout passed");
    const std::size_t count = std::min(leases.size(), options_.lease_parallelism);
    membership_.store().release(group_, leases.first(count));
    leases = leases.subspan(count);
  }
}

// Under the lock.
void PartitionOwnership::end_if_expired(Tenure& tenure, Duration now) {
  const Duration until = tenure.valid_until;
  if (tenure.ended() || now < until) return;
  tenure.end(LossReason::kExpired, until + options_.renew_interval);
  ++expired_since_round_;
}

// Under the lock, and only right before on_loss: kHandedOver tells it that the lease is held at that moment.
void PartitionOwnership::end_if_due(Tenure& tenure, Duration now) {
  end_if_expired(tenure, now);
  if (tenure.phase != Tenure::Phase::kDraining) return;
  if (tenure.claims == 0) {
    tenure.end(LossReason::kHandedOver, now);
  } else if (now >= tenure.wait_until) {
    tenure.end(LossReason::kDrainTimeout, now);
  }
}

Duration PartitionOwnership::notify() {
  Duration next_at = clock_() + options_.renew_interval;
  bool freed = false;
  std::unique_lock lock(mutex_);
  for (std::uint32_t partition = 0; partition < group_.partitions && !stopped_; ++partition) {
    const std::shared_ptr<Tenure> tenure = tenures_[partition];
    if (!tenure) continue;
    end_if_due(*tenure, clock_());
    if (tenure->phase == Tenure::Phase::kGained) {
      lock.unlock();
      announce_gain(tenure);
      lock.lock();
      if (!tenure->announced) {
        tenures_[partition] = nullptr;  // not `freed`: a callback that always throws must not make the threads spin
        tenure->end(LossReason::kStopped, {});
        continue;
      }
      if (!tenure->ended()) tenure->phase = Tenure::Phase::kServing;
    }
    if (tenure->phase == Tenure::Phase::kLost) {
      lock.unlock();
      announce_loss(tenure);
      lock.lock();
      tenure->phase = Tenure::Phase::kSettling;
    }
    if (tenure->phase == Tenure::Phase::kSettling && (tenure->claims == 0 || clock_() >= tenure->wait_until)) {
      tenures_[partition] = nullptr;
      freed = true;
    } else {
      const bool serving = tenure->phase == Tenure::Phase::kServing;
      next_at = std::min(next_at, serving ? tenure->valid_until.load() : clock_() + kClaimPoll);
    }
  }
  if (freed) {
    reconcile_wanted_ = true;
    reconciles_->wake();
  }
  return next_at - clock_();
}

void PartitionOwnership::announce_gain(const std::shared_ptr<Tenure>& tenure) {
  try {
    if (callbacks_.on_gain) callbacks_.on_gain(tenure->lease);
    tenure->announced = true;
  } catch (...) {
    report("on_gain of partition " + std::to_string(tenure->lease.partition), current_error());
  }
}

void PartitionOwnership::announce_loss(const std::shared_ptr<Tenure>& tenure) {
  try {
    if (tenure->announced && callbacks_.on_loss) callbacks_.on_loss(tenure->lease, tenure->reason);
  } catch (...) {
    report("on_loss of partition " + std::to_string(tenure->lease.partition), current_error());
  }
}

void PartitionOwnership::report(const std::string& what, const std::string& cause) const {
  membership_.observer().error(group_.service + "/" + group_.context + ": " + what + ": " + cause);
}

}  // namespace multiplexer::cluster
