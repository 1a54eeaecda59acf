// What the router makes of one message. The shard carries it out.
#pragma once

#include <optional>
#include <vector>

#include "dataplane/routing/drop_reason.h"
#include "dataplane/routing/peer.h"
#include "proto/bounds.h"
#include "proto/envelope.h"

namespace mx::dataplane {

// The contents of a DELIVERY_ERROR.
struct Report {
  bool wanted = false;
  bool includes_original = false;
  bool reached_others = false;
  std::optional<bool> is_known_type;
  std::uint64_t failed_to = 0;
  std::vector<std::uint32_t> failed_types;

  void clear() {
    wanted = includes_original = reached_others = false;
    is_known_type.reset();
    failed_to = 0;
    failed_types.clear();
  }
};

// All that a queue knows of a frame beyond its bytes.
struct Handling {
  enum class OnLoss : std::uint8_t { kCount, kReport, kReportWithOriginal };

  OnLoss on_loss = OnLoss::kCount;  // when no copy has been written, and every recipient has gone
  bool is_urgent = false;           // it passes its recipient's pause

  // The recipient's shard sets these two.
  bool is_latest = false;   // a newer one of its type and key may take its place
  bool is_indexed = false;  // the queue's index has seen it

  bool operator==(const Handling&) const = default;
};

// What `latest`, `retain` and `max_age_seconds` mean for one message.
struct Freshness {
  const MessageType* type = nullptr;  // null when it has none of them
  bool may_be_replaced = false;
  bool is_retained = false;

  static Freshness of(const proto::Envelope& message, const MessageType& type) {
    const bool goes_by_rules =
        message.to == 0 && !message.has_override_rules && message.key.size() <= proto::kMaxKeyBytes;
    // A confirmed batch that was replaced would be sent again, behind the newer one.
    return {&type, goes_by_rules && type.has_latest && message.has_key && !message.has_confirm,
            goes_by_rules && type.retain_bytes != 0};
  }

  bool operator==(const Freshness&) const = default;
};

struct Drop {
  DropReason reason;
  PeerTypeIndex peer_type = kNoPeerType;
  std::uint64_t recipient_id = 0;
  Peer* full_peer = nullptr;  // which is to hear that it missed a message
  bool is_reported = false;
  bool is_error = true;
  bool is_loss = true;  // false for a retained message with no receiver yet, which is recorded and not counted
};

struct Decision {
  std::vector<Peer*> recipients;
  Handling handling;
  Freshness freshness;
  std::vector<std::uint32_t> types_to_report_on_loss;

  std::uint32_t backed_up_recipients = 0;  // those that are not Room::kFlowing
  std::vector<Peer*> waits_for;            // the sender is held until these have room
  std::vector<Drop> drops;
  Report report;

  bool goes_alone = false;  // it must not share a run with its neighbours
  // A following frame with the same `type`, `to` and key would go the same way and leave the same state behind.
  bool is_repeatable = false;
  bool may_have_been_slow = false;
};

}  // namespace mx::dataplane
