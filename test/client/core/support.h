// What the tests of the core on a fake clock share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/reserved.h"
#include "test/rig/site.h"

namespace core_test {

using namespace multiplexer;
using namespace std::chrono_literals;
using mx::rig::Peer;
using mx::rig::Site;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

enum PeerType : std::uint32_t {
  kClient = 201,
  kBackend,
  kConsumer,
  kTightConsumer,
  kListener,
  kDroppingListener,
  kPassive
};
enum Type : std::uint32_t { kRequest = 301, kReply, kEvent, kRecord, kToTight, kQuote, kTrade, kLogged, kFill, kOwned };

inline const std::string kRules = R"(
  peer { type: 201 name: "CLIENT" }
  peer { type: 202 name: "BACKEND" }
  peer { type: 203 name: "CONSUMER" }
  peer { type: 204 name: "TIGHT_CONSUMER" queue_size: 16 when_full: WAIT max_wait_seconds: 600 }
  peer { type: 205 name: "LISTENER" }
  peer { type: 206 name: "DROPPING_LISTENER" queue_size: 16 when_full: DROP }
  peer { type: 207 name: "PASSIVE" is_passive: true }
  type { type: 301 name: "REQUEST" to { peer: "BACKEND" } }
  type { type: 302 name: "REPLY" }
  type { type: 303 name: "EVENT" to { peer: "CONSUMER" } }
  type { type: 304 name: "RECORD" to { peer: "CONSUMER" } }
  type { type: 305 name: "TO_TIGHT" to { peer: "TIGHT_CONSUMER" } }
  type { type: 306 name: "QUOTE" to { peer: "LISTENER" whom: ALL }
         to { peer: "DROPPING_LISTENER" whom: ALL report_delivery_error: false } }
  type { type: 307 name: "TRADE" to { peer: "LISTENER" whom: ALL }
         to { peer: "DROPPING_LISTENER" whom: ALL report_delivery_error: false } }
  type { type: 309 name: "FILL" to { peer: "LISTENER" whom: ALL } }
  type { type: 310 name: "OWNED" to { peer: "CONSUMER" whom: OWNER } }
  type { type: 308 name: "LOGGED" to { peer: "BACKEND" } to { peer: "LISTENER" } }
)";

inline std::vector<std::string> numbered(std::size_t count, std::size_t bytes = 0) {
  std::vector<std::string> texts;
  while (texts.size() < count) {
    std::string& text = texts.emplace_back(std::to_string(texts.size()));
    text.resize(std::max(bytes, text.size()), '.');
  }
  return texts;
}

// Returns their ids.
inline std::vector<std::uint64_t> send_each(Peer& peer, std::uint32_t type, const std::vector<std::string>& payloads,
                                            const std::optional<SendOptions>& options = std::nullopt) {
  std::vector<std::uint64_t> ids;
  for (const std::string& payload : payloads) {
    ids.push_back(options ? peer->send(view_of(type, payload), *options) : peer->send_span(type, payload));
  }
  return ids;
}

inline Peer& echoing(Peer& peer) {
  peer->set_answers_searches(true);
  peer.on_event = [&peer](const Event& event) {
    if (event.kind == Event::MESSAGE && event.message.type == kRequest)
      peer->reply(event.message, event.message.payload, kReply);
  };
  return peer;
}

inline Peer& confirming(Peer& peer) {
  peer.on_event = [&peer](const Event& event) {
    if (event.kind == Event::MESSAGE) peer->confirm(event.message);
  };
  return peer;
}

inline std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : otherwise;
}

// Calls `run` with each seed until one fails. MX_SDK_SEEDS is how many there are, and MX_SDK_FIRST_SEED the first.
inline void for_each_seed(std::uint64_t seeds, const std::function<void(std::uint64_t)>& run) {
  const std::uint64_t first = setting("MX_SDK_FIRST_SEED", 1);
  for (std::uint64_t seed = first; seed < first + setting("MX_SDK_SEEDS", seeds); ++seed) {
    if (::testing::Test::HasFailure()) return;
    SCOPED_TRACE("MX_SDK_FIRST_SEED=" + std::to_string(seed));
    run(seed);
  }
}

inline std::uint64_t received_by(Site& site, std::size_t broker) {
  return site.broker(broker).total(&mx::dataplane::ShardCounters::received_messages);
}

inline std::vector<LossNotice> losses_of(const Peer& peer) {
  std::vector<LossNotice> losses;
  for (const Peer::Record& record : peer.all(Event::LOST)) losses.push_back(record.loss.value());
  return losses;
}

inline auto has_reason(DropReason reason) { return Field(&Peer::Record::reason, reason); }

}  // namespace core_test
