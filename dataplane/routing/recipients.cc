#include "dataplane/routing/recipients.h"

#include <algorithm>

namespace mx::dataplane {
namespace {

void describe(const Rule& rule, std::uint32_t peer_type, multiplexer::Recipients::One& recipient) {
  using WireRule = multiplexer::MultiplexerMessageDescription::RoutingRule;
  WireRule& wire = *recipient.mutable_rule();
  wire.set_peer_type(peer_type);
  if (rule.whom != Whom::kOwner) return;
  wire.set_whom(WireRule::OWNER);
  wire.set_partitions(rule.partitions);
}

}  // namespace

multiplexer::Recipients recipients_of(const Decision& decision, std::span<const Rule> rules, const RulesTable& table) {
  multiplexer::Recipients recipients;
  std::vector<bool> has_found(rules.size());
  const auto add = [&](const Peer& peer) {
    multiplexer::Recipients::One& recipient = *recipients.add_recipient();
    recipient.set_id(peer.id);
    const Rule* chooser = nullptr;  // of two that name its type, an ALL has chosen it for sure
    for (std::size_t index = 0; index < rules.size(); ++index) {
      const Rule& rule = rules[index];
      if (rule.peer_type_index != peer.type && rule.peer_type_index != kAllPeerTypes) continue;
      has_found[index] = true;
      if (chooser == nullptr || rule.whom == Whom::kAll) chooser = &rule;
    }
    if (chooser != nullptr && chooser->whom != Whom::kAll)
      describe(*chooser, table.peer_types()[peer.type].number, recipient);
  };
  for (const Peer* const peer : decision.recipients) add(*peer);
  for (const Drop& drop : decision.drops) {
    if (drop.full_peer != nullptr) add(*drop.full_peer);
  }
  for (std::size_t index = 0; index < rules.size() && !recipients.recipient().empty(); ++index) {
    const Rule& rule = rules[index];
    if (!has_found[index] && rule.whom != Whom::kAll && rule.reports && rule.peer_type_index != kAllPeerTypes)
      describe(rule, rule.peer_type, *recipients.add_recipient());
  }
  return recipients;
}

}  // namespace mx::dataplane
