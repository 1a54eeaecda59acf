#include "control/core/drop_log.h"

#include "control/log/log.h"

namespace mx::control {

DropLog::DropLog(Context& context) : context_(context) {
  context.scheduler.every(std::chrono::seconds(1), [this] { log_all(); });
}

void DropLog::log_drops(bool known_kinds_too) {
  struct Sum {
    const dataplane::DropCounters::Entry* example;
    std::uint64_t count;
  };
  std::map<std::uint64_t, Sum> sums;
  for (const dataplane::PerShard& shard : context_.shared.shards) {
    for (const auto* entry = shard.counters.drops.newest(); entry != nullptr; entry = entry->older) {
      if (entry->kind.reason == dataplane::DropReason::kSuperseded) continue;  // as the rules asked
      if (!known_kinds_too && logged_.contains(entry->kind.key())) continue;
      sums.try_emplace(entry->kind.key(), Sum{entry, 0}).first->second.count += entry->count.get();
    }
  }
  const dataplane::RulesTable& rules = *context_.rules->table;
  for (const auto& [key, sum] : sums) {
    const std::uint64_t count = sum.count - std::exchange(logged_[key], sum.count);
    if (count == 0) continue;
    const dataplane::DropKind kind = sum.example->kind;
    const std::string& peer_type = rules.peer_types()[kind.peer_type].name;
    log::write(kind.is_error ? log::Level::kError : log::Level::kWarning,
               fmt::format("dropped {} message{} of type {} ({}){}{}: {}, such as id={}", count, count == 1 ? "" : "s",
                           sum.example->last_type_number.get(), rules.types()[kind.type].name,
                           peer_type.empty() ? "" : " for ", peer_type, name_of(kind.reason),
                           sum.example->last_message_id.get()));
  }
}

}  // namespace mx::control
