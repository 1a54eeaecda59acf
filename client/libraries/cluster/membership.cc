// One node's membership of its service. Any thread; its own two threads run heartbeat() and read().
#include "multiplexer/cluster/membership.h"

#include "client/libraries/cluster/checks.h"
#include "client/libraries/cluster/ticker.h"

namespace multiplexer::cluster {

ServiceMembership::ServiceMembership(LeaseStore& store, std::string service, NodeId node, std::string name,
                                     ClusterOptions options, Observer observer, Clock clock)
    : store_(store),
      service_(std::move(service)),
      node_(node),
      name_(std::move(name)),
      options_(options),
      observer_(std::move(observer)),
      clock_(std::move(clock)),
      heartbeats_(std::make_unique<Ticker>([this] {
        const Duration began_at = clock_();
        const Duration interval = heartbeat() ? options_.heartbeat_interval : options_.heartbeat_interval / 4;
        return began_at + interval - clock_();
      })),
      reads_(std::make_unique<Ticker>([this] {
        const Duration began_at = clock_();
        read();
        return began_at + options_.read_interval() - clock_();
      })) {
  check_name("service", service_);
  check_name("node name", name_);
  if (node_ == 0) throw std::invalid_argument("a node's id must not be 0");
  options_.validate();
}

ServiceMembership::~ServiceMembership() { stop(); }

void ServiceMembership::start() {
  heartbeats_->start();
  reads_->start();
}

void ServiceMembership::stop() {
  heartbeats_->stop();
  reads_->stop();
  const std::lock_guard lock(heartbeat_mutex_);
  if (std::exchange(written_, {}).id == 0) return;
  try {
    store_.leave(service_, node_);
  } catch (...) {
    observer_.error("cannot leave " + service_ + ", so the record will expire: " + current_error());
  }
}

bool ServiceMembership::heartbeat() {
  const std::lock_guard heartbeat_lock(heartbeat_mutex_);
  Member record{node_, name_, {}};
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [context, group] : groups_) record.groups.push_back(group.share);
  }
  try {
    store_.heartbeat(service_, record, options_.member_ttl);
  } catch (...) {
    observer_.error("heartbeat in " + service_ + ": " + current_error());
    return false;
  }
  if (std::exchange(written_, record) != record) reads_->wake();
  return true;
}

bool ServiceMembership::read() {
  auto fresh = std::make_shared<MemberView>();
  fresh->read_at = clock_();
  try {
    fresh->members = store_.members(service_);
  } catch (...) {
    observer_.error("reading the members of " + service_ + ": " + current_error());
    return false;
  }
  const std::lock_guard lock(mutex_);
  const bool changed = view_ == nullptr || view_->members != fresh->members;
  view_ = std::move(fresh);
  if (changed) {
    for (const auto& [context, group] : groups_) group.on_change();
  }
  return true;
}

std::shared_ptr<const MemberView> ServiceMembership::view() const {
  const std::lock_guard lock(mutex_);
  return view_;
}

void ServiceMembership::join_group(const LeaseGroup& group, std::function<void()> on_change) {
  const std::lock_guard lock(mutex_);
  if (!groups_.emplace(group.context, Group{{group.context, group.partitions, false}, std::move(on_change)}).second) {
    throw std::invalid_argument("this node is already in lease group " + service_ + "/" + group.context);
  }
  heartbeats_->wake();
}

void ServiceMembership::drain_group(const std::string& context) {
  const std::lock_guard lock(mutex_);
  if (const auto group = groups_.find(context); group != groups_.end()) group->second.share.draining = true;
  heartbeats_->wake();
}

void ServiceMembership::leave_group(const std::string& context) {
  const std::lock_guard lock(mutex_);
  groups_.erase(context);
  heartbeats_->wake();
}

}  // namespace multiplexer::cluster
