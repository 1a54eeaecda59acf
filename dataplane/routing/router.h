// Decides who gets a message, by the cases of docs/protocol.md in their order, and reports or counts what nobody
// gets. Shard thread.
#pragma once

#include <algorithm>

#include "dataplane/routing/filter_watch.h"
#include "dataplane/routing/key_cache.h"
#include "dataplane/routing/report.h"
#include "dataplane/shard/forwarder.h"
#include "dataplane/shard/record_buffer.h"

namespace mx::dataplane {

// One checked frame.
struct Incoming {
  const Connection& from;
  const Run& frame;
  const proto::Envelope& message;
  const MessageType& type;
};

class Router {
 public:
  Router(ShardContext& context, Forwarder& forwarder, RecordBuffer& records, const proto::EnvelopeParser& parser)
      : context_(context), forwarder_(forwarder), records_(records), parser_(parser) {}

  // Returns whether a following frame with the same `type`, `to` and key would go the same way and leave the same
  // state behind, so that it may join the run without being routed.
  bool route(const Incoming& incoming);

  // Whether that also holds with this other key. False when it is not known.
  bool routes_alike(std::string_view key) const {
    if (key.size() > proto::kMaxKeyBytes || key_use_.times > 1) return false;
    if (key_use_.times == 0) return true;
    const KeyCache::Entry* const known = key_cache_.find({key, key_use_.type, key_use_.group_version});
    return known != nullptr && std::ranges::equal(known->subscribers(), key_use_.subscribers, std::equal_to());
  }

  // For a message that is not to be routed at all.
  void refuse(const Incoming& incoming, DropReason reason, bool reports);

 private:
  // The members of a group that take the message's key.
  struct Subscribers {
    std::span<Peer* const> peers;
    bool are_everyone;
  };

  void route_to_instance(const Incoming& incoming);
  void route_by_override_rules(const Incoming& incoming);
  void route_protocol_message(const Incoming& incoming);
  void route_search(const Incoming& incoming);

  // `key_type` is the type whose filters apply: the message's own, or the one that a search asks about.
  enum class Purpose : std::uint8_t { kDelivery, kSearch };
  struct Application {
    const Incoming& incoming;
    const Rule& rule;
    std::uint32_t key_type;
    Purpose purpose;
    bool reports;
  };
  void apply(const Application& application);
  // Each returns why it reached nobody, with kQueueFull for drops that are counted already.
  std::optional<DropReason> apply_to_all_types(const Application& application);
  std::optional<DropReason> apply_to_group(const Application& application, PeerGroup& group);
  std::optional<DropReason> give_to_all(const Application& application, Subscribers subscribers, bool Paths::*path);
  std::optional<DropReason> give_to_any(PeerGroup& group, Subscribers subscribers);
  std::optional<DropReason> give_to_owner(const Application& application, PeerGroup& group, Subscribers subscribers);
  bool give_or_drop(const Application& application, Peer& peer);
  Subscribers find_subscribers(PeerGroup& group, std::uint32_t type, const proto::Envelope& message);

  void fail(const Incoming& incoming, DropReason reason, bool is_known_type);
  void drop(const Incoming& incoming, DropReason reason, PeerTypeIndex peer_type, std::uint64_t recipient, bool reports,
            bool is_error = true);
  void record(const Incoming& incoming, RecordBuffer::Outcome outcome, PeerTypeIndex recipient_type);
  void finish(const Incoming& incoming, bool alone);
  void send_report(const Incoming& incoming);

  ShardContext& context_;
  Forwarder& forwarder_;
  RecordBuffer& records_;
  const proto::EnvelopeParser& parser_;
  KeyCache key_cache_;
  FilterWatch filter_watch_{context_.shared.clock, context_.now};
  std::vector<Peer*> found_subscribers_;

  // About the message in hand.
  Report report_;
  bool repeatable_ = false;
  struct KeyUse {
    unsigned times = 0;  // an owner counts twice, since the subscribers alone do not settle it
    std::uint32_t type = 0;
    std::uint64_t group_version = 0;
    std::span<Peer* const> subscribers;
  } key_use_;
};

}  // namespace mx::dataplane
