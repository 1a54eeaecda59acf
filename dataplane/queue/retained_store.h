// The retained values of all types, and their share of --max-memory. Any thread.
#pragma once

#include <map>

#include "dataplane/queue/retained_type.h"

namespace mx::dataplane {

class RetainedStore {
 public:
  // What it holds also counts in `memory` and `queues`.
  RetainedStore(Budget& memory, Budget& queues, std::uint64_t broker_id)
      : own_(memory.limit_bytes() / 4), budgets_{&own_, &memory, &queues}, broker_id_(broker_id) {}

  // It lasts as long as the store.
  RetainedType& type(TypeIndex index) {
    const std::lock_guard lock(mutex_);
    return types_.try_emplace(index, budgets_, broker_id_).first->second;
  }

  template <typename Function>
  void for_each(Function function) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [index, type] : types_) function(index, type);
  }

  // Beyond its share, the type that holds most forgets its oldest keys.
  void keep_within_memory() {
    while (own_.exceeded()) {
      const std::lock_guard lock(mutex_);
      const auto largest =
          std::ranges::max_element(types_, {}, [](auto& one) { return one.second.memory_bytes.get(); });
      if (!largest->second.shed(own_.used_bytes() - own_.limit_bytes())) return;
    }
  }

  std::int64_t memory_bytes() const { return own_.used_bytes(); }

 private:
  Budget own_;
  const RetainedType::Budgets budgets_;
  const std::uint64_t broker_id_;
  mutable std::mutex mutex_;
  std::map<TypeIndex, RetainedType> types_;
};

}  // namespace mx::dataplane
