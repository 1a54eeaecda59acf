#include "dataplane/routing/rules_table.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <charconv>

#include "proto/bounds.h"
#include "proto/reserved.h"

namespace mx::dataplane {
namespace {

constexpr std::uint32_t kSmallTypes = 65'536;

// Abseil's call for this has no form that both Debian releases take. The parser has checked the digits.
std::string bytes_of_hex(std::string_view digits) {
  std::string bytes;
  for (; digits.size() >= 2; digits.remove_prefix(2)) {
    unsigned value = 0;
    std::from_chars(digits.data(), digits.data() + 2, value, 16);
    bytes.push_back(static_cast<char>(value));
  }
  return bytes;
}

bool rules_may_repeat(const std::vector<Rule>& rules) {
  absl::flat_hash_set<PeerTypeIndex> seen;
  for (const Rule& rule : rules) seen.insert(rule.peer_type_index);
  return seen.size() < rules.size() || (rules.size() > 1 && seen.contains(kAllPeerTypes));
}

QueueLimits queue_limits_of(const multiplexer::MultiplexerPeerDescription& entry) {
  const Duration max_wait = from_seconds(entry.max_wait_seconds());
  if (!entry.has_queue_size() && !entry.has_queue_bytes() && !entry.has_when_full()) return {.max_wait = max_wait};
  const bool waits = entry.when_full() == multiplexer::MultiplexerPeerDescription::WAIT;
  return {.frames = entry.queue_size(),
          .bytes = entry.has_queue_bytes() ? entry.queue_bytes() : UINT64_MAX,
          .crowded_from_frames = UINT32_MAX,
          .waits = waits,
          .waits_with_replies = true,
          .max_wait = max_wait};
}

}  // namespace

bool PeerType::allows_sending(const MessageType& type) const {
  using namespace proto::message_type;
  if (!confined) return may_send.empty() || std::binary_search(may_send.begin(), may_send.end(), type.index);
  switch (type.number) {
    case kPing:
    case kHeartbeat:
    case kPeerControl:
    case kLeavingDone:
    case kFlowControl:
    case kMarker:
    case kMarkerStatus:
      return true;
    case kRecordingControl:
      return number == proto::peer_type::kRecordingController;
    case kRulesControl:
      return number == proto::peer_type::kRulesController;
    case kLogsStream:
      return number == proto::peer_type::kLogStreamer;
    case kConfirmation:
      return number == proto::peer_type::kLogReceiverExample;
    default:
      return false;
  }
}

RulesTable::RulesTable(const proto::RulesFile& file, const RulesTable* previous) {
  if (previous != nullptr) {
    types_ = previous->types_;
    peer_types_ = previous->peer_types_;
    assigned_types_ = previous->assigned_types_;
    assigned_peer_types_ = previous->assigned_peer_types_;
    for (PeerType& type : peer_types_) type.in_file = false;
    for (MessageType& type : types_) type.retain_bytes = 0;
    has_had_keyed_types_ = previous->has_had_keyed_types_;
    has_had_max_age_ = previous->has_had_max_age_;
  } else {
    types_.push_back({.name = "unknown"});
    peer_types_ = {{.name = "unknown"}, {}};
  }
  add_reserved();

  absl::flat_hash_map<std::string, TypeIndex> type_named;
  for (const auto& entry : file.rules.type()) type_named[entry.name()] = define_type(entry.type(), entry.name()).index;
  for (const auto& entry : file.rules.peer()) add_peer_type(entry, type_named);
  confine_system_types();
  for (const auto& entry : file.rules.type()) {
    MessageType& type = types_[type_named.at(entry.name())];
    for (const auto& rule : entry.to()) type.rules.push_back(compile(rule));
    type.may_repeat = rules_may_repeat(type.rules);
    add_freshness(entry, type);
  }
  if (std::max(types_.size(), peer_types_.size()) > kMaxIndexes) {
    throw proto::RulesError("over " + std::to_string(kMaxIndexes) +
                            " type numbers since the start; restart the broker");
  }
}

void RulesTable::add_reserved() {
  using namespace proto::message_type;
  const std::pair<std::uint32_t, const char*> reserved[] = {
      {kPing, "PING"},
      {kWelcome, "CONNECTION_WELCOME"},
      {kSearch, "BACKEND_FOR_PACKET_SEARCH"},
      {kHeartbeat, "HEARTBIT"},
      {kDeliveryError, "DELIVERY_ERROR"},
      {kRecordingControl, "RECORDING_CONTROL"},
      {kRecordingStatus, "RECORDING_STATUS"},
      {kRecordingRecord, "RECORDING_RECORD"},
      {kRulesControl, "RULES_CONTROL"},
      {kRulesStatus, "RULES_STATUS"},
      {kPeerControl, "PEER_CONTROL"},
      {kPeerStatus, "PEER_STATUS"},
      {kConfirmation, "CONFIRMATION"},
      {kLeavingDone, "LEAVING_DONE"},
      {kFlowControl, "FLOW_CONTROL"},
      {kMarker, "MARKER"},
      {kMarkerStatus, "MARKER_STATUS"},
  };
  for (const auto& [number, name] : reserved) define_type(number, name);
  define_peer_type(proto::peer_type::kAllTypes, "ALL_TYPES");
  define_peer_type(proto::peer_type::kRecordingController, "RECORDING_CONTROLLER").passive = true;
  define_peer_type(proto::peer_type::kRulesController, "RULES_CONTROLLER").passive = true;
}

MessageType& RulesTable::define_type(std::uint32_t number, const std::string& name) {
  const TypeIndex index = assigned_types_.try_emplace(number, types_.size()).first->second;
  types_.resize(std::max<std::size_t>(types_.size(), index + 1));
  if (number < kSmallTypes) {
    index_of_small_type_.resize(std::max<std::size_t>(index_of_small_type_.size(), number + 1), kUnknownType);
    index_of_small_type_[number] = index;
  } else {
    index_of_large_type_[number] = index;
  }
  return types_[index] = {.number = number, .index = index, .name = name};
}

PeerType& RulesTable::define_peer_type(std::uint32_t number, const std::string& name) {
  const PeerTypeIndex index = assigned_peer_types_.try_emplace(number, peer_types_.size()).first->second;
  peer_types_.resize(std::max<std::size_t>(peer_types_.size(), index + 1));
  return peer_types_[index] = {.number = number, .name = name};
}

void RulesTable::add_peer_type(const multiplexer::MultiplexerPeerDescription& entry,
                               const absl::flat_hash_map<std::string, TypeIndex>& type_named) {
  PeerType& type = define_peer_type(entry.type(), entry.name());
  type.in_file = true;
  type.passive = entry.is_passive() || entry.type() <= proto::peer_type::kLastReserved;
  type.queue = queue_limits_of(entry);
  type.messages_per_second = entry.max_messages_per_second();
  type.bytes_per_second = entry.max_bytes_per_second();
  type.has_rate = type.messages_per_second > 0 || type.bytes_per_second > 0;
  for (const std::string& block : entry.allow_from()) type.allow_from.push_back(proto::CidrBlock::parse(block).value());
  for (const std::string& digest : entry.token_sha256()) type.token_digests.push_back(bytes_of_hex(digest));
  for (const std::string& name : entry.may_send()) type.may_send.push_back(type_named.at(name));
  std::sort(type.may_send.begin(), type.may_send.end());
  enforces_access_ |= type.has_access_field();
}

void RulesTable::add_freshness(const multiplexer::MultiplexerMessageDescription& entry, MessageType& type) {
  for (int index = 0; index < entry.to_size(); ++index) {
    type.rules[index].is_latest = entry.to(index).latest();
    type.has_latest |= entry.to(index).latest();
  }
  type.max_age = from_seconds(entry.max_age_seconds());
  type.retain_bytes = entry.retain() ? entry.retain_bytes() : 0;
  type.is_fresh = type.has_latest || entry.retain() || entry.has_max_age_seconds();
  if (type.has_latest || entry.retain()) keyed_types_.push_back(type.index);
  has_had_keyed_types_ |= !keyed_types_.empty();
  has_had_max_age_ |= entry.has_max_age_seconds();
}

bool RulesTable::keeps_latest(const MessageType& type, PeerTypeIndex peer_type) const {
  return std::ranges::any_of(type.rules, [&](const Rule& rule) {
    return rule.is_latest && rule.names(peer_type, peer_types_[peer_type].number);
  });
}

bool RulesTable::gives_retained(const MessageType& type, PeerTypeIndex peer_type) const {
  return type.retain_bytes != 0 && std::ranges::any_of(type.rules, [&](const Rule& rule) {
           return rule.whom == Whom::kAll && rule.names(peer_type, peer_types_[peer_type].number);
         });
}

void RulesTable::confine_system_types() {
  using namespace proto::peer_type;
  for (const std::uint32_t number : {kRecordingController, kRulesController, kLogStreamer, kLogReceiverExample}) {
    const PeerTypeIndex index = find_peer_type(number);
    if (index != kUnknownPeerType)
      peer_types_[index].confined = enforces_access_ && !peer_types_[index].has_access_field();
  }
}

TypeIndex RulesTable::index_of_large_type(std::uint32_t number) const {
  const auto found = index_of_large_type_.find(number);
  return found == index_of_large_type_.end() ? kUnknownType : found->second;
}

PeerTypeIndex RulesTable::find_peer_type(std::uint32_t number) const {
  const auto found = assigned_peer_types_.find(number);
  return found == assigned_peer_types_.end() ? kUnknownPeerType : found->second;
}

Rule RulesTable::compile(const multiplexer::MultiplexerMessageDescription::RoutingRule& rule) const {
  using Wire = multiplexer::MultiplexerMessageDescription::RoutingRule;
  return {
      .peer_type = rule.peer_type(),
      .peer_type_index = find_peer_type(rule.peer_type()),
      .partitions = std::clamp<std::uint32_t>(rule.partitions(), 1, proto::kMaxPartitions),
      .whom = rule.whom() == Wire::ALL ? Whom::kAll : (rule.whom() == Wire::ANY ? Whom::kAny : Whom::kOwner),
      .is_error = rule.delivery_error_is_error(),
      .reports = rule.report_delivery_error(),
      .includes_original = rule.include_original_packet_in_report(),
  };
}

}  // namespace mx::dataplane
