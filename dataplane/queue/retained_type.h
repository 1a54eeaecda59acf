// The last message of each key of one type. All shards share it, under a lock that each takes once for a run, or for a
// slice of a snapshot.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <mutex>
#include <vector>

#include "dataplane/counter.h"
#include "dataplane/memory/budget.h"
#include "dataplane/queue/run.h"

namespace mx::dataplane {

// The body follows it.
struct RetainedValue {
  RetainedValue* older;
  RetainedValue* newer;
  std::uint64_t change;  // the last that its shard had applied when it routed it
  Instant stored_at;
  std::uint32_t hash;
  std::uint32_t capacity;
  std::uint32_t size;
  std::uint32_t key_offset;
  std::uint16_t key_bytes;
  bool has_key;
  bool is_cleared;  // its payload is empty
  bool may_have_cursor;

  std::string_view body() const { return {reinterpret_cast<const char*>(this + 1), size}; }
  std::string_view key() const { return {body().data() + key_offset, key_bytes}; }
};

class RetainedType {
 public:
  using Budgets = std::array<Budget*, 3>;

  // A snapshot's place among the values, which lie in the order of their updates. It must stay where it is while open.
  struct Cursor {
    RetainedValue* at = nullptr;
    Instant until;  // what is stored later was routed to its peer
    bool in_cleared = false;
    bool wants_cleared = false;
    bool has_moved = false;  // `at` is another value than at the last visit
  };
  enum class Visit : std::uint8_t { kNext, kStop };

  RetainedType(const Budgets& budgets, std::uint64_t broker_id) : budgets_(budgets), broker_id_(broker_id) {}
  RetainedType(const RetainedType&) = delete;
  ~RetainedType();

  // Every shard tells it of a reload, and the latest counts. A `limit_bytes` of 0 ends all values.
  void configure(std::uint64_t change, std::uint64_t limit_bytes, Duration max_age);

  // Whole frames of this type, routed under `change`.
  void store(std::string_view frames, proto::EnvelopeParser& parser, std::uint64_t change, Instant now);
  // Frees a share of what has ended or is beyond the limit. Returns whether there is more.
  bool trim(Instant now);
  // Forgets the oldest until that much memory is free, or nothing is left. Returns whether there was any.
  bool shed(std::int64_t wanted_bytes);

  void open(Cursor& cursor);
  void close(Cursor& cursor);
  // Calls `visit` under the lock, until it stops ahead of a value. Returns whether the cursor is at its end.
  bool walk(Cursor& cursor, Instant now, absl::FunctionRef<Visit(const RetainedValue&)> visit);

  // Any thread may read these.
  Counter keys;
  Counter frame_bytes;
  Counter memory_bytes;
  Counter forgotten;

 private:
  struct Key {
    std::uint32_t hash;
    bool has_key;
    std::string_view text;
  };
  struct Entry {
    RetainedValue* value;
    std::uint32_t hash;
  };
  // Finds a value that has this hash, without reading it.
  struct Guess {
    std::uint32_t hash;
  };
  struct Update {
    std::string_view body;
    std::string_view epoch;  // of its batch
    Key key;
    bool is_cleared;
    bool has_several_brokers;  // its sender, as a trailer shows
    RetainedValue* guess;      // null, or a value that has the key's hash
    std::uint64_t erased;      // by the time of that guess
  };
  struct Hash {
    using is_transparent = void;
    static std::size_t spread(std::uint32_t hash) { return hash * 0x9E3779B97F4A7C15 >> 16; }
    std::size_t operator()(const auto& any) const { return spread(any.hash); }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const Entry& one, const Entry& other) const { return one.value == other.value; }
    bool operator()(const Entry& entry, const Key& key) const;
    bool operator()(const Entry& entry, const Guess& guess) const { return entry.hash == guess.hash; }
  };
  using Table = absl::flat_hash_set<Entry, Hash, Equal>;
  struct List {
    RetainedValue* oldest = nullptr;
    RetainedValue* newest = nullptr;
    std::uint64_t frame_bytes = 0;
    std::uint64_t values = 0;
  };

  Table& table_of(std::uint32_t hash) { return tables_[hash >> 26]; }
  List& list_of(bool is_cleared) { return lists_[is_cleared ? 1 : 0]; }
  std::uint64_t used_bytes() const { return lists_[0].frame_bytes + lists_[1].frame_bytes; }
  void look_ahead(Update& update);
  RetainedValue* find(const Update& update);
  void put(const Update& update, std::uint64_t change);
  void link(RetainedValue* value);
  void unlink(RetainedValue* value);
  void erase(RetainedValue* value);
  bool forget_oldest();
  bool has_ended(const RetainedValue& value, Instant now) const;
  static void point(Cursor& cursor, RetainedValue* value);
  void publish();

  const Budgets budgets_;
  const std::uint64_t broker_id_;
  std::mutex mutex_;
  std::uint64_t configured_change_ = 0;
  std::uint64_t valid_from_change_ = 0;  // updates may have gone by unseen before it
  std::uint64_t limit_bytes_ = 0;
  Duration max_age_{};
  Instant last_stored_at_;
  std::int64_t published_bytes_ = 0;
  std::uint64_t erased_ = 0;
  std::array<Table, 64> tables_;  // so that growing one is brief, with millions of keys too
  // The values; and the messages that cleared a key, which another broker or a consumer may still have a value for.
  std::array<List, 2> lists_;
  std::vector<Cursor*> cursors_;
};

}  // namespace mx::dataplane
