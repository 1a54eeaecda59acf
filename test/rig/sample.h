// The rules and the few helpers that the behaviour tests share.
#pragma once

#include <gtest/gtest.h>

#include "proto/reserved.h"
#include "test/rig/rig.h"

namespace mx::rig {

using namespace std::chrono_literals;
using Ids = std::vector<std::uint64_t>;
using dataplane::ShardCounters;
using proto::kKiB;
using proto::kMiB;
namespace message_type = proto::message_type;

inline constexpr std::uint32_t kClient = 100;
inline constexpr std::uint32_t kWorker = 101;
inline constexpr std::uint32_t kWaiter = 102;
inline constexpr std::uint32_t kPassive = 103;
inline constexpr std::uint32_t kHoarder = 104;
inline constexpr std::uint32_t kReader = 105;  // with no queue settings

inline constexpr std::uint32_t kToAnyWorker = 200;
inline constexpr std::uint32_t kToAllWorkers = 201;
inline constexpr std::uint32_t kToOwner = 202;
inline constexpr std::uint32_t kToAnyWaiter = 203;
inline constexpr std::uint32_t kToAllWaiters = 204;
inline constexpr std::uint32_t kToAllHoarders = 205;
inline constexpr std::uint32_t kToAnyReader = 206;
inline constexpr std::uint32_t kToAllReaders = 207;

inline constexpr std::size_t kQueueSize = 4;

inline constexpr char kRules[] = R"(
  peer { type: 100 name: "CLIENT" }
  peer { type: 101 name: "WORKER" queue_size: 4 }
  peer { type: 102 name: "WAITER" queue_size: 4 when_full: WAIT max_wait_seconds: 2 }
  peer { type: 103 name: "PASSIVE" is_passive: true }
  peer { type: 104 name: "HOARDER" queue_size: 1000000 }
  peer { type: 105 name: "READER" }
  type { type: 200 name: "WORK" to { peer: "WORKER" whom: ANY } }
  type { type: 201 name: "EVENT" to { peer: "WORKER" whom: ALL } }
  type { type: 202 name: "KEYED" to { peer: "WORKER" whom: OWNER partitions: 24 } }
  type { type: 203 name: "JOB" to { peer: "WAITER" whom: ANY } }
  type { type: 204 name: "NEWS" to { peer: "WAITER" whom: ALL } }
  type { type: 205 name: "BULK" to { peer: "HOARDER" whom: ALL } }
  type { type: 206 name: "TASK" to { peer: "READER" whom: ANY } }
  type { type: 207 name: "FEED" to { peer: "READER" whom: ALL } }
)";

// The sample rules with one piece of text replaced.
inline std::string rules_with(std::string_view piece, std::string_view replacement, std::string rules = kRules) {
  return rules.replace(rules.find(piece), piece.size(), replacement);
}

inline Message keyed(std::uint32_t type, const std::string& key) {
  Message message = make_message(type);
  message.set_key(key);
  return message;
}

inline Message addressed(const Client& to, std::uint32_t type = kToAnyWorker) {
  Message message = make_message(type);
  message.set_to(to.id);
  return message;
}

inline Message reply_to(const Client& asker) {
  Message message = addressed(asker);
  message.set_references(1);
  return message;
}

inline Ids operator+(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Makes a worker or a waiter stop reading, and brings its queue to exactly its limit. Returns what is queued.
inline Ids fill(Rig& rig, Client& sender, Client& peer) {
  peer.stop_reading();
  Ids ids;
  while (ids.size() < kQueueSize) {
    ids.push_back(sender.send(addressed(peer)));
    rig.settle();
  }
  return ids;
}

// The payload of the one message of that type that has come.
template <typename Payload>
Payload take_one(Client& client, std::uint32_t type) {
  const std::vector<Message> messages = client.take(type);
  require(messages.size() == 1, "expected exactly one message of that type");
  return payload_of<Payload>(messages.front());
}

}  // namespace mx::rig
