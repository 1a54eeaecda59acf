// What every part of the control logic works with. Control thread.
#pragma once

#include "control/core/dispatcher.h"
#include "control/core/policy.h"
#include "control/core/registry.h"
#include "control/core/scheduler.h"
#include "control/core/status.h"

namespace mx::control {

struct LoadedRules {
  std::shared_ptr<const dataplane::RulesTable> table;
  proto::RulesFile file;
  std::uint64_t content_hash = 0;  // the fingerprint has too few bits to say that nothing changed
};

struct Context {
  Instant now() const { return shared.clock.now(); }
  std::uint64_t broker_id() const { return shared.settings.broker_id; }
  const dataplane::PeerType& type_of(const Member& member) const {
    return rules->table->peer_types()[member.peer.type];
  }

  void close(Member& member, dataplane::CloseReason reason) {
    registry.mark_ending(member);
    shards.tell(member.connection.shard, dataplane::Close{member.connection, reason});
  }

  dataplane::SharedState& shared;
  Scheduler& scheduler;
  const Policy policy;
  std::shared_ptr<const LoadedRules> rules;
  Dispatcher shards{shared};
  Registry registry;
  SharedStatus status;
  bool stopping = false;
};

}  // namespace mx::control
