#include "dataplane/queue/retained_type.h"

#include <algorithm>

#include "dataplane/memory/prefetch.h"
#include "proto/batch.h"
#include "proto/envelope_shape.h"

namespace mx::dataplane {
namespace {

constexpr std::uint64_t kShareOfClearings = 64;  // of retain_bytes

// With its place in a table, and what the allocator rounds up.
std::uint64_t memory_of(const RetainedValue& value) { return (sizeof value + value.capacity) * 9 / 8 + 32; }

}  // namespace

bool RetainedType::Equal::operator()(const Entry& entry, const Key& key) const {
  return entry.hash == key.hash && entry.value->has_key == key.has_key &&
         proto::same_text(entry.value->key(), key.text);
}

RetainedType::~RetainedType() {
  for (const List& list : lists_) {
    for (RetainedValue* value = list.oldest; value != nullptr;) ::operator delete(std::exchange(value, value->newer));
  }
}

void RetainedType::configure(std::uint64_t change, std::uint64_t limit_bytes, Duration max_age) {
  const std::lock_guard lock(mutex_);
  if (change < configured_change_) return;
  configured_change_ = change;
  if (limit_bytes_ == 0) valid_from_change_ = change;
  limit_bytes_ = limit_bytes;
  max_age_ = max_age;
}

[[gnu::flatten]] void RetainedType::store(std::string_view frames, proto::EnvelopeParser& parser, std::uint64_t change,
                                          Instant now) {
  const std::lock_guard lock(mutex_);
  if (limit_bytes_ == 0) return;
  last_stored_at_ = std::max(last_stored_at_, now);  // another shard's turn may have begun later
  // The values outgrow the cache. So a frame's place in the table is asked for, its value some frames later, and it is
  // stored later still.
  constexpr std::size_t kLookLag = kFramesAtOnce / 2;
  constexpr std::size_t kPutLag = kFramesAtOnce - 1;
  std::array<Update, kFramesAtOnce> updates;
  const auto numbered = [&](std::size_t number) -> Update& { return updates[number % updates.size()]; };
  std::size_t count = 0;
  const auto add = [&](std::string_view body, std::string_view epoch, const proto::Envelope& message) {
    Update& update = numbered(count);  // filled where it lies, since copying one just made stalls the processor
    update.body = body;
    update.epoch = epoch;
    update.key.hash = static_cast<std::uint32_t>(proto::xxh3(message.key));
    update.key.has_key = message.has_key;
    update.key.text = {message.key.data(), message.key.size()};
    update.is_cleared = message.message.empty();
    update.has_several_brokers = message.trailer_bytes != 0 || !epoch.empty();
    table_of(update.key.hash).prefetch(update.key);
    if (count >= kLookLag) look_ahead(numbered(count - kLookLag));
    if (count >= kPutLag) put(numbered(count - kPutLag), change);
    ++count;
  };
  proto::Envelope message;
  proto::EnvelopeShape shape;
  bool has_shape = false;
  for_each_body(frames, [&](std::string_view body) {
    if (proto::EnvelopeShape::Varying varying; has_shape && shape.match(body, varying)) [[likely]] {
      message.message = {varying.message.data(), varying.message.size()};
      message.key = {varying.key.data(), varying.key.size()};
    } else {
      parser.read(body, message = {});
      has_shape = body.end() != frames.end() && !message.has_batch && shape.learn(body, message);
    }
    if (!message.has_batch) [[likely]] {
      add(body, {}, message);
    } else if (const auto last = proto::last_record_of(body, message, parser, broker_id_)) {
      add(last->record, last->epoch, last->envelope);
    }
  });
  for (std::size_t left = std::min(count, kLookLag); left > 0; --left) look_ahead(numbered(count - left));
  for (std::size_t left = std::min(count, kPutLag); left > 0; --left) put(numbered(count - left), change);
  publish();
}

void RetainedType::look_ahead(Update& update) {
  const Table& table = table_of(update.key.hash);
  const auto found = table.find(Guess{update.key.hash});
  update.guess = found != table.end() ? found->value : nullptr;
  update.erased = erased_;
  if (update.guess != nullptr) prefetch_for_writing(update.guess, sizeof(RetainedValue) + update.body.size());
}

RetainedValue* RetainedType::find(const Update& update) {
  if (update.guess != nullptr && update.erased == erased_ && Equal()({update.guess, update.key.hash}, update.key))
    return update.guess;
  const Table& table = table_of(update.key.hash);
  const auto found = table.find(update.key);
  return found != table.end() ? found->value : nullptr;
}

[[gnu::noinline, gnu::flatten]] void RetainedType::put(const Update& update, std::uint64_t change) {
  const auto& [body, epoch, key, is_cleared, has_several_brokers, guess, erased] = update;
  const auto size = static_cast<std::uint32_t>(body.size() + epoch.size());
  // With one broker, few will need to hear of a clearing, and keys that come and go must not pile up.
  if (const List& cleared = list_of(true);
      is_cleared && !has_several_brokers && cleared.frame_bytes > limit_bytes_ / kShareOfClearings) {
    erase(cleared.oldest);
  }
  RetainedValue* value = find(update);
  const bool fits = proto::kHeaderBytes + size <= limit_bytes_;
  if (value != nullptr && (!fits || value->capacity < size || value->capacity > 2 * size + 16))
    erase(std::exchange(value, nullptr));
  if (!fits) return forgotten.add(is_cleared ? 0 : 1);

  if (value != nullptr) {
    unlink(value);
  } else {
    const std::uint32_t capacity = (size + 15) / 16 * 16;
    value =
        new (::operator new(sizeof(RetainedValue) + capacity)) RetainedValue{.hash = key.hash, .capacity = capacity};
    memory_bytes.add(memory_of(*value));
    table_of(key.hash).insert(Entry{value, key.hash});
  }
  char* const bytes = reinterpret_cast<char*>(value + 1);
  epoch.copy(bytes + body.copy(bytes, body.size()), epoch.size());
  value->change = change;
  value->stored_at = last_stored_at_;
  value->size = size;
  value->key_offset = key.has_key ? key.text.data() - body.data() : 0;
  value->key_bytes = key.text.size();
  value->has_key = key.has_key;
  value->is_cleared = is_cleared;
  // What a reload has put beyond the limit is left to trim().
  const std::uint64_t most_bytes = std::max(limit_bytes_, used_bytes());
  link(value);
  while (used_bytes() > most_bytes) forget_oldest();
}

void RetainedType::link(RetainedValue* value) {
  List& list = list_of(value->is_cleared);
  value->newer = nullptr;
  value->older = std::exchange(list.newest, value);
  (value->older != nullptr ? value->older->newer : list.oldest) = value;
  list.frame_bytes += proto::kHeaderBytes + value->size;
  ++list.values;
}

void RetainedType::unlink(RetainedValue* value) {
  if (std::exchange(value->may_have_cursor, false)) [[unlikely]] {
    for (Cursor* const cursor : cursors_) {
      if (cursor->at == value) point(*cursor, value->newer);
    }
  }
  List& list = list_of(value->is_cleared);
  (value->older != nullptr ? value->older->newer : list.oldest) = value->newer;
  (value->newer != nullptr ? value->newer->older : list.newest) = value->older;
  list.frame_bytes -= proto::kHeaderBytes + value->size;
  --list.values;
}

[[gnu::noinline]] void RetainedType::erase(RetainedValue* value) {
  ++erased_;
  unlink(value);
  Table& table = table_of(value->hash);
  table.erase(Entry{value, value->hash});
  if (table.size() < table.capacity() / 8) table.rehash(0);
  memory_bytes.subtract(memory_of(*value));
  ::operator delete(value);
}

// Cleared keys go first, so that they never push a value out.
bool RetainedType::forget_oldest() {
  RetainedValue* const value = list_of(list_of(true).oldest != nullptr).oldest;
  if (value == nullptr) return false;
  if (!value->is_cleared && !has_ended(*value, last_stored_at_)) forgotten.add();
  erase(value);
  return true;
}

bool RetainedType::has_ended(const RetainedValue& value, Instant now) const {
  return limit_bytes_ == 0 || value.change < valid_from_change_ ||
         (max_age_ != Duration() && now - value.stored_at >= max_age_);
}

bool RetainedType::trim(Instant now) {
  const std::lock_guard lock(mutex_);
  int share = 512;
  for (const List& list : lists_) {
    for (; share > 0 && list.oldest != nullptr && has_ended(*list.oldest, now); --share) erase(list.oldest);
  }
  for (; share > 0 && used_bytes() > limit_bytes_; --share) forget_oldest();
  publish();
  return share == 0;
}

bool RetainedType::shed(std::int64_t wanted_bytes) {
  const std::lock_guard lock(mutex_);
  const bool had_any = memory_bytes.get() > 0;
  while (published_bytes_ - static_cast<std::int64_t>(memory_bytes.get()) < wanted_bytes && forget_oldest()) {
  }
  publish();
  return had_any;
}

void RetainedType::publish() {
  keys.set(list_of(false).values);
  frame_bytes.set(used_bytes());
  const auto bytes = static_cast<std::int64_t>(memory_bytes.get());
  if (bytes == published_bytes_) return;
  for (Budget* const budget : budgets_) budget->add(bytes - published_bytes_);
  published_bytes_ = bytes;
}

void RetainedType::point(Cursor& cursor, RetainedValue* value) {
  cursor.at = value;
  cursor.has_moved = true;
  if (value != nullptr) value->may_have_cursor = true;
}

void RetainedType::open(Cursor& cursor) {
  const std::lock_guard lock(mutex_);
  cursors_.push_back(&cursor);
  cursor.until = last_stored_at_;
  cursor.in_cleared = cursor.wants_cleared;
  point(cursor, list_of(cursor.in_cleared).oldest);
}

void RetainedType::close(Cursor& cursor) {
  const std::lock_guard lock(mutex_);
  std::erase(cursors_, &cursor);
}

bool RetainedType::walk(Cursor& cursor, Instant now, absl::FunctionRef<Visit(const RetainedValue&)> visit) {
  const std::lock_guard lock(mutex_);
  for (int passed_over = 0; passed_over < 4096;) {
    if (cursor.at == nullptr || cursor.at->stored_at > cursor.until) {
      if (!std::exchange(cursor.in_cleared, false)) return true;
      cursor.at = list_of(false).oldest;
    } else if (has_ended(*cursor.at, now)) {
      cursor.at = cursor.at->newer;
      ++passed_over;
    } else if (visit(*cursor.at) == Visit::kNext) {
      cursor.at = cursor.at->newer;
    } else {
      cursor.has_moved = false;
      break;
    }
    cursor.has_moved = true;
  }
  if (cursor.at != nullptr) cursor.at->may_have_cursor = true;
  return false;
}

}  // namespace mx::dataplane
