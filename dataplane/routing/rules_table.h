// The rules in the form that shards route by. Built on the control thread, then shared and never changed.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "dataplane/clock.h"
#include "proto/network.h"
#include "proto/reserved.h"
#include "proto/rules.h"

namespace mx::dataplane {

// Dense numbers for message types and peer types. Each table keeps those of the one before it, so counters and
// connections need no renumbering at a reload.
using TypeIndex = std::uint32_t;
using PeerTypeIndex = std::uint32_t;

inline constexpr TypeIndex kUnknownType = 0;
inline constexpr PeerTypeIndex kUnknownPeerType = 0;
inline constexpr PeerTypeIndex kNoPeerType = 1;  // for drops that concern no peer type
inline constexpr PeerTypeIndex kAllPeerTypes = 2;
inline constexpr std::size_t kMaxIndexes = 1 << 20;

enum class Whom : std::uint8_t { kAll, kAny, kOwner };

struct Rule {
  std::uint32_t peer_type = 0;
  PeerTypeIndex peer_type_index = kUnknownPeerType;
  std::uint32_t partitions = 1;
  Whom whom = Whom::kAny;
  bool is_error = true;
  bool reports = true;
  bool includes_original = false;
  bool from_file = true;
  bool is_latest = false;

  bool names(PeerTypeIndex index, std::uint32_t number) const {
    return peer_type_index == kAllPeerTypes ? number > proto::peer_type::kLastReserved : peer_type_index == index;
  }
};

struct MessageType {
  std::uint32_t number = 0;
  TypeIndex index = kUnknownType;
  bool may_repeat = false;         // two of its rules can pick the same peer
  bool has_latest = false;         // one of its rules has
  bool is_fresh = false;           // it has that, or one of the next two
  Duration max_age{};              // 0 for none
  std::uint64_t retain_bytes = 0;  // 0 unless it is retained
  std::vector<Rule> rules;
  std::string name;
};

// The defaults are those of an entry that sets none of queue_size, queue_bytes and when_full.
struct QueueLimits {
  std::uint32_t frames = UINT32_MAX;
  std::uint64_t bytes = 64 << 20;
  std::uint32_t crowded_from_frames = 1024;
  bool waits = true;
  bool waits_with_replies = false;  // so that one slow asker cannot hold a backend
  Duration max_wait = std::chrono::seconds(5);
};

struct PeerType {
  std::uint32_t number = 0;
  std::string name;
  bool in_file = false;  // one that a reload removed keeps its last settings for the peers that stay
  bool passive = false;
  bool has_rate = false;
  double messages_per_second = 0;  // 0 for no limit, as in the next
  double bytes_per_second = 0;
  QueueLimits queue;
  std::vector<proto::CidrBlock> allow_from;
  std::vector<std::string> token_digests;  // 32 bytes each
  std::vector<TypeIndex> may_send;         // sorted; empty for any
  // One of the system's types with no access field, in rules that limit access: it comes from loopback only, and
  // sends only what its mxcontrol command does.
  bool confined = false;

  bool has_access_field() const { return !allow_from.empty() || !token_digests.empty() || !may_send.empty(); }
  bool allows_sending(const MessageType& type) const;
};

class RulesTable {
 public:
  // Throws proto::RulesError when the indexes have run out.
  RulesTable(const proto::RulesFile& file, const RulesTable* previous);

  // The entry with index kUnknownType for a type that the rules lack.
  const MessageType& find_type(std::uint32_t number) const {
    return types_[number < index_of_small_type_.size() ? index_of_small_type_[number] : index_of_large_type(number)];
  }
  PeerTypeIndex find_peer_type(std::uint32_t number) const;
  Rule compile(const multiplexer::MultiplexerMessageDescription::RoutingRule& rule) const;

  const std::vector<MessageType>& types() const { return types_; }
  const std::vector<PeerType>& peer_types() const { return peer_types_; }

  // Whether any peer entry has allow_from, token_sha256 or may_send.
  bool enforces_access() const { return enforces_access_; }

  // Whether the rule that gives messages of that type to such peers has `latest`.
  bool keeps_latest(const MessageType& type, PeerTypeIndex peer_type) const;
  // Whether such peers get the type's retained values.
  bool gives_retained(const MessageType& type, PeerTypeIndex peer_type) const;
  // The types with `latest` or `retain`.
  const std::vector<TypeIndex>& keyed_types() const { return keyed_types_; }
  // Whether these rules or earlier ones had such a type; and one with max_age_seconds. Their messages may still wait.
  bool has_had_keyed_types() const { return has_had_keyed_types_; }
  bool has_had_max_age() const { return has_had_max_age_; }

 private:
  TypeIndex index_of_large_type(std::uint32_t number) const;
  MessageType& define_type(std::uint32_t number, const std::string& name);
  PeerType& define_peer_type(std::uint32_t number, const std::string& name);
  void add_reserved();
  void confine_system_types();
  void add_freshness(const multiplexer::MultiplexerMessageDescription& entry, MessageType& type);
  void add_peer_type(const multiplexer::MultiplexerPeerDescription& entry,
                     const absl::flat_hash_map<std::string, TypeIndex>& type_named);

  std::vector<MessageType> types_;
  std::vector<PeerType> peer_types_;
  // The types of this file.
  std::vector<TypeIndex> index_of_small_type_;
  absl::flat_hash_map<std::uint32_t, TypeIndex> index_of_large_type_;
  // Those of every file so far.
  absl::flat_hash_map<std::uint32_t, TypeIndex> assigned_types_;
  absl::flat_hash_map<std::uint32_t, PeerTypeIndex> assigned_peer_types_;
  std::vector<TypeIndex> keyed_types_;
  bool enforces_access_ = false;
  bool has_had_keyed_types_ = false;
  bool has_had_max_age_ = false;
};

}  // namespace mx::dataplane
