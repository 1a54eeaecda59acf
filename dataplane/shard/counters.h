// Everything one shard counts. That shard writes; the control thread reads at any time and never makes it wait.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <deque>
#include <memory>

#include "dataplane/counter.h"
#include "dataplane/mpsc_queue.h"
#include "dataplane/routing/drop_reason.h"
#include "dataplane/routing/rules_table.h"
#include "dataplane/shard/close_reason.h"

namespace mx::dataplane {

// An array that grows without moving, so that it can be read while it does.
template <typename Entry>
class PagedCounters {
 public:
  ~PagedCounters() {
    for (auto& page : pages_) delete[] page.load();
  }

  // The writer's side.
  void reserve(std::size_t size) {
    for (std::size_t page = 0; page * kPageSize < size; ++page) {
      if (pages_[page].load() == nullptr) pages_[page].store(new Entry[kPageSize]);
    }
  }
  Entry& operator[](std::size_t index) {
    return pages_[index / kPageSize].load(std::memory_order_relaxed)[index % kPageSize];
  }

  // The reader's side: 0 for what the writer has not reserved yet.
  std::uint64_t read(std::size_t index, Counter Entry::*counter) const {
    const Entry* const page = pages_[index / kPageSize].load();
    return page == nullptr ? 0 : (page[index % kPageSize].*counter).get();
  }

 private:
  static constexpr std::size_t kPageSize = 1024;
  std::array<std::atomic<Entry*>, kMaxIndexes / kPageSize> pages_{};
};

struct Traffic {
  Counter messages;
  Counter bytes;
};

struct PeerTypeGauges {
  Counter queued_messages;
  Counter queued_bytes;
  Counter held_senders;
};

struct DropKind {
  DropReason reason;
  bool is_error;  // false when the rule says so: logged as a warning
  TypeIndex type;
  PeerTypeIndex peer_type;

  std::uint64_t key() const {
    return std::uint64_t{type} << 32 | std::uint64_t{peer_type} << 8 | static_cast<unsigned>(reason) << 1 | is_error;
  }
};

// One counter for each kind of drop that has happened, which the rules bound and no peer can add to.
class DropCounters {
 public:
  struct Entry {
    DropKind kind;
    Counter count;
    Counter last_message_id;
    Counter last_type_number;
    const Entry* older = nullptr;
  };

  // Returns whether it was the first of its kind.
  bool add(DropKind kind, std::uint64_t count, std::uint64_t message_id, std::uint32_t type_number) {
    Entry*& entry = index_[kind.key()];
    const bool first = entry == nullptr;
    if (first) {
      entry = &entries_.emplace_back();
      entry->kind = kind;
      entry->older = newest_.load();
    }
    entry->last_message_id.set(message_id);
    entry->last_type_number.set(type_number);
    entry->count.add(count);
    if (first) newest_.store(entry);
    return first;
  }

  // Any thread.
  const Entry* newest() const { return newest_.load(); }

 private:
  absl::flat_hash_map<std::uint64_t, Entry*> index_;
  std::deque<Entry> entries_;
  std::atomic<const Entry*> newest_{nullptr};
};

struct Histogram {
  static constexpr std::array<double, 16> kUpperSeconds = {1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4,
                                                           5e-4, 1e-3,   5e-3, 0.01, 0.05,   0.1,  1,    10};

  void observe(Duration time) {
    const auto* bound = std::lower_bound(kUpperSeconds.begin(), kUpperSeconds.end(), to_seconds(time));
    buckets[bound - kUpperSeconds.begin()].add();
    sum_ns.add(time.count());
  }

  std::array<Counter, kUpperSeconds.size() + 1> buckets;
  Counter sum_ns;
};

struct alignas(kCacheLineBytes) ShardCounters {
  Counter next_turn_due_ns;  // on the monotonic clock; a shard that is late for it has stalled
  Counter busy_ns;
  Counter received_messages;
  Counter delivered_messages;
  Counter backlogged_connections;  // with input that has arrived and is not routed yet
  Counter discarded_input_bytes;   // which had arrived, and was not routed when its connection closed
  Counter wait_for_room_ns;
  Counter held_senders;  // that wait for room now
  Counter throttled_ns;  // that senders were held for their rates
  Counter recording_dropped;
  std::array<Counter, kCloseReasonNames.size()> closes;
  Histogram time_in_broker;
  DropCounters drops;
  PagedCounters<Traffic> received_by_type;
  PagedCounters<PeerTypeGauges> by_peer_type;
};

}  // namespace mx::dataplane
