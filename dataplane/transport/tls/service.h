// What the TLS transports of all shards share: the credentials, the counters, the budget and the thread that does
// handshakes.
#pragma once

#include <functional>
#include <mutex>
#include <thread>

#include "dataplane/clock.h"
#include "dataplane/counter.h"
#include "dataplane/memory/budget.h"
#include "dataplane/transport/tls/failures.h"
#include "dataplane/transport/tls/handshake.h"
#include "proto/descriptor.h"

namespace mx::dataplane::tls {

struct Limits {
  std::size_t handshakes_per_shard = 64;  // beyond these the oldest makes way
  std::size_t handshake_bytes = 64 * 1024;
  Duration handshake_time = std::chrono::seconds(10);
  std::uint64_t records_per_key = 1 << 24;  // AES-GCM is safe for 2^24.5 (RFC 8446 5.5)
};

// Destroy it after the shards have stopped and before their transports, which its jobs refer to.
class Service {
 public:
  using Job = std::function<void(const Credentials&)>;

  Service(Credentials credentials, const Limits& limits, Budget& memory);
  ~Service();

  // Any thread but a shard's.
  void replace_credentials(Credentials credentials);
  // Any thread. Once it has changed, jobs get the new credentials.
  std::uint64_t generation() const { return generation_; }

  // Any thread, with no lock. Jobs run in order; a connection has one for its handshake, and one for each reload.
  void offload(Job job);

  const Limits limits;
  Budget& memory;
  Failures failures;
  Counter handshakes;  // completed; written by jobs

 private:
  void work();

  std::mutex mutex_;
  Credentials credentials_;
  std::atomic<std::uint64_t> generation_{0};
  MpscQueue<Job> jobs_;
  const Descriptor wake_event_;
  std::atomic<bool> stopping_{false};
  std::jthread worker_;
};

}  // namespace mx::dataplane::tls
