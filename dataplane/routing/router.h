// Decides who gets a message, by the cases of docs/protocol.md in their order. It sends and counts nothing itself.
// Shard thread.
#pragma once

#include <algorithm>

#include "dataplane/routing/decision.h"
#include "dataplane/routing/key_lookup.h"
#include "dataplane/routing/peer_table.h"
#include "proto/bounds.h"

namespace mx::dataplane {

// A decision holds until the next call, and points into the peer table.
class Router {
 public:
  // Each is the shard's own, and may change between calls. `parser` is the one that reads the messages.
  Router(const std::shared_ptr<const RulesTable>& rules, PeerTable& peers, const proto::EnvelopeParser& parser,
         KeyLookup& keys)
      : rules_(rules), peers_(peers), parser_(parser), keys_(keys) {}

  // Must come first for a message with a key. If it returns false the message waits: see KeyLookup::prepare().
  bool find_subscribers_ahead(const proto::Envelope& message, const MessageType& type,
                              std::unique_ptr<PendingKey>& pending);
  const Decision& route(const proto::Envelope& message, const MessageType& type);

  // For a MARKER: all who may have had a message of `types` or are among `addressees`, answer markers, and are not
  // full.
  const Decision& route_marker(const proto::Envelope& marker, std::span<const TypeIndex> types,
                               std::span<const std::uint64_t> addressees);

  // For a message that is not to be routed at all.
  const Decision& refuse(const proto::Envelope& message, const MessageType& type, DropReason reason, bool reports);

  // Whether the last decision, if it is repeatable, also holds with this other key. False when that is not known.
  bool routes_alike(std::string_view key) const {
    if (key.size() > proto::kMaxKeyBytes || key_use_.kind == KeyUse::Kind::kMore) return false;
    if (key_use_.kind == KeyUse::Kind::kNone) return true;
    const KeyCache::Entry* const known =
        keys_.cache().find({key_use_.index->deciding_part(key), key_use_.type, key_use_.group_version});
    return known != nullptr && std::ranges::equal(known->subscribers(), key_use_.subscribers, std::equal_to());
  }

 private:
  // The members of a group that take the message's key.
  struct Subscribers {
    std::span<Peer* const> peers;
    bool are_everyone;
  };

  // One rule, applied to the message in hand.
  enum class Purpose : std::uint8_t { kDelivery, kSearch };
  struct Application {
    const Rule& rule;
    std::uint32_t key_type;  // whose filters apply: the message's own type, or the one that a search asks about
    Purpose purpose;
    bool reports;
  };

  void begin(const proto::Envelope& message);
  void route_to_instance();
  void route_by_override_rules();
  void route_protocol_message();
  void route_search();

  void apply(const Application& application);
  // Each returns why it reached nobody, with kQueueFull for drops that are in the decision already.
  std::optional<DropReason> apply_to_all_types(const Application& application);
  std::optional<DropReason> apply_to_group(const Application& application, PeerGroup& group);
  std::optional<DropReason> give_to_all(const Application& application, Subscribers subscribers, bool Paths::*path);
  std::optional<DropReason> give_to_any(PeerGroup& group, Subscribers subscribers);
  std::optional<DropReason> give_to_owner(const Application& application, PeerGroup& group, Subscribers subscribers);
  Subscribers find_subscribers(PeerGroup& group, std::uint32_t type);

  Room room_of(const Peer& peer) const { return peer.queue.*room_; }
  void add_recipient(Peer& peer, Room room);
  void report_on_loss(bool includes_original);
  void drop_for_full_peer(const Application& application, Peer& peer);
  void fail(DropReason reason, bool is_known_type);
  void drop(Drop drop);

  const std::shared_ptr<const RulesTable>& rules_;
  PeerTable& peers_;
  const proto::EnvelopeParser& parser_;
  KeyLookup& keys_;

  // About the message in hand.
  const proto::Envelope* message_ = nullptr;
  Decision decision_;
  Room QueueStatus::*room_ = &QueueStatus::room;  // the one that counts under the rule in hand
  Peer* passed_over_ = nullptr;                   // whose turn it was when ANY found all full
  struct KeyUse {
    enum class Kind : std::uint8_t {
      kNone,
      kOneLookup,  // the fields below are all that the key decided
      kMore,       // several look-ups, or an owner
    } kind = Kind::kNone;
    std::uint32_t type = 0;
    const KeyIndex* index = nullptr;
    std::uint64_t group_version = 0;
    std::span<Peer* const> subscribers;
  } key_use_;
};

}  // namespace mx::dataplane
