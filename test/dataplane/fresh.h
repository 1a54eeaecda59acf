// The rules and helpers that the tests of fresh data share.
#pragma once

#include "test/rig/sample.h"

namespace mx::rig {

inline constexpr std::uint32_t kQuote = 300;
inline constexpr std::uint32_t kDepth = 301;
inline constexpr std::uint32_t kPerishable = 302;
inline constexpr std::uint32_t kState = 303;

// WORKER's queue holds four frames, and drops.
inline const std::string kFreshRules = kRules + std::string(R"(
  type { type: 300 name: "QUOTE" to { peer: "WORKER" whom: ALL latest: true }
         to { peer: "READER" whom: ALL report_delivery_error: false } }
  type { type: 301 name: "DEPTH" to { peer: "WORKER" whom: ALL latest: true } }
  type { type: 302 name: "PERISHABLE" max_age_seconds: 1 to { peer: "READER" whom: ALL } }
  type { type: 303 name: "STATE" retain: true to { peer: "READER" whom: ALL } }
)");

using Texts = std::vector<std::string>;

// The key is the payload's first letter.
inline Message valued(std::uint32_t type, const std::string& payload) {
  Message message = keyed(type, payload.substr(0, 1));
  message.set_message(payload);
  return message;
}

inline void send_values(Client& sender, std::uint32_t type, const Texts& payloads) {
  for (const std::string& payload : payloads) sender.send(valued(type, payload));
}

inline Message batch_of(std::uint64_t sender, std::uint32_t type, const Texts& payloads) {
  multiplexer::MessageBatch records;
  for (const std::string& payload : payloads) {
    Message record = valued(type, payload);
    record.set_id(proto::xxh3(payload));
    record.set_sender(sender);
    records.add_message(record.SerializeAsString());
  }
  Message batch = keyed(type, payloads.front().substr(0, 1));
  batch.clear_message();
  batch.set_batch(records.SerializeAsString());
  return batch;
}

// The payloads that have come, with a word for a batch and for some of the protocol's messages.
inline Texts take_texts(Client& client) {
  Texts texts;
  for (const Message& message : client.take()) {
    if (message.type() == message_type::kPeerStatus) texts.emplace_back("STATUS");
    if (message.type() == message_type::kDeliveryError) texts.emplace_back("REPORT");
    if (message.type() == message_type::kFlowControl && payload_of<multiplexer::Freshness>(message).ends_snapshot())
      texts.emplace_back("END");
    if (message.type() > message_type::kLastReserved)
      texts.push_back(message.has_batch() ? "BATCH" : message.message());
  }
  return texts;
}

}  // namespace mx::rig
