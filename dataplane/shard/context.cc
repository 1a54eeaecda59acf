#include "dataplane/shard/context.h"

#include "dataplane/queue/run.h"
#include "proto/rendezvous.h"
#include "proto/reserved.h"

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
  counters.queued_by_peer_type.reserve(rules->peer_types().size());
}

void ShardContext::tell_control(Notice notice) {
  shared.notices.push(std::move(notice));
  shared.control_doorbell.ring();
}

void ShardContext::count_drop(DropReason reason, const proto::Envelope& message, PeerTypeIndex peer_type,
                              bool is_error) {
  const DropKind kind{reason, is_error, rules->find_type(message.type).index, peer_type};
  if (counters.drops.add(kind, message.id, message.type)) tell_control(NewKindOfDrop{});
}

void ShardContext::count_dropped_frames(DropReason reason, std::string_view frames, PeerTypeIndex peer_type) {
  for_each_body(frames, [&](std::string_view body) {
    proto::Envelope message;
    spare_parser.read(body, message);
    if (message.sender != settings.broker_id || message.type == proto::message_type::kDeliveryError) {
      count_drop(reason, message, peer_type);
    }
  });
}

}  // namespace mx::dataplane
