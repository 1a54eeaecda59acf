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

enum PeerType : std::uint32_t { kClient = 201, kBackend, kConsumer, kTightConsumer };
enum Type : std::uint32_t { kRequest = 301, kReply, kEvent, kRecord, kToTight };

inline const std::string kRules = R"(
  peer { type: 201 name: "CLIENT" }
  peer { type: 202 name: "BACKEND" }
  peer { type: 203 name: "CONSUMER" }
  peer { type: 204 name: "TIGHT_CONSUMER" queue_size: 16 when_full: WAIT max_wait_seconds: 600 }
  type { type: 301 name: "REQUEST" to { peer: "BACKEND" } }
  type { type: 302 name: "REPLY" }
  type { type: 303 name: "EVENT" to { peer: "CONSUMER" } }
  type { type: 304 name: "RECORD" to { peer: "CONSUMER" } }
  type { type: 305 name: "TO_TIGHT" to { peer: "TIGHT_CONSUMER" } }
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

inline auto has_reason(DropReason reason) { return Field(&Peer::Record::reason, reason); }

}  // namespace core_test
