// The lease store on etcd, for nodes in many processes. Any thread.
#pragma once

#include <memory>

#include "multiplexer/cluster/lease_store.h"

namespace multiplexer::cluster {

struct EtcdOptions {
  // http://host:port or https://host:port, members of one etcd cluster. A request starts with the one that answered
  // last and tries each once.
  std::vector<std::string> endpoints;
  std::string prefix = "/mx/";
  Duration request_timeout = std::chrono::seconds(2);  // for each endpoint; keep it under renew_interval

  // PEM files for https. Without `ca_file` the system's authorities are trusted.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;

  // For an etcd with authentication. The user must be allowed to read and write under `prefix`.
  std::string user;
  std::string password;
};

// A lease expires when *this store object* has seen its holder's record unchanged for the lease time, so one that has
// only just begun to read a group takes every lease for live.
class EtcdLeaseStore : public LeaseStore {
 public:
  // Connects to nothing yet. Throws std::invalid_argument for a malformed endpoint or an unreadable file.
  explicit EtcdLeaseStore(EtcdOptions options, Clock clock = monotonic_now);
  ~EtcdLeaseStore() override;

  // etcd counts a member's `ttl` in whole seconds, rounded up, and at least one and a half election timeouts.
  void heartbeat(const std::string& service, const Member& member, Duration ttl) override;
  void leave(const std::string& service, NodeId node) override;
  std::vector<Member> members(const std::string& service) override;
  std::vector<Lease> leases(const LeaseGroup& group) override;
  std::vector<Lease> acquire(const LeaseGroup& group, NodeId node, std::span<const std::uint32_t> partitions,
                             Duration ttl) override;
  std::vector<Lease> renew(const LeaseGroup& group, NodeId node, Duration ttl) override;
  void release(const LeaseGroup& group, std::span<const Lease> leases) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace multiplexer::cluster
