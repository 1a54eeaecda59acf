#include "dataplane/shard/context.h"

#include "proto/rendezvous.h"

namespace mx::dataplane {

ShardContext::ShardContext(SharedState& shared, unsigned shard, Transport& transport,
                           std::shared_ptr<const RulesTable> first_rules)
    : shared(shared),
      settings(shared.settings),
      shard(shard),
      transport(transport),
      pool(shared.shards[shard].pool),
      counters(shared.shards[shard].counters),
      now(shared.clock.now()),
      last_message_id(proto::rendezvous_score(settings.broker_id, shard)) {  // a random start of its own
  set_rules(std::move(first_rules));
}

void ShardContext::set_rules(std::shared_ptr<const RulesTable> table) {
  rules = std::move(table);
  counters.received_by_type.reserve(rules->types().size());
  counters.by_peer_type.reserve(rules->peer_types().size());
  if (!rules->has_had_keyed_types()) return;
  retained.resize(rules->types().size());
  for (const MessageType& type : rules->types()) {
    RetainedType*& values = retained[type.index];
    if (values == nullptr && type.retain_bytes != 0) values = &shared.retained.type(type.index);
    if (values != nullptr) values->configure(applied_change, type.retain_bytes, type.max_age);
  }
}

void ShardContext::tell_control(Notice notice) {
  shared.notices.push(std::move(notice));
  shared.control_doorbell.ring();
}

}  // namespace mx::dataplane
