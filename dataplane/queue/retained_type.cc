#include "dataplane/queue/retained_type.h"

#include <algorithm>

#include "proto/batch.h"
#include "proto/envelope_shape.h"

namespace mx::dataplane {
namespace {

// With its place in a table, and what the allocator rounds up.
std::uint64_t memory_of(const RetainedValue& value) { return (sizeof value + value.capacity) * 9 / 8 + 24; }

}  // namespace

bool RetainedType::Equal::operator()(const RetainedValue* value, const Key& key) const {
  return value->hash == key.hash && value->has_key == key.has_key && proto::same_text(value->key(), key.text);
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

void RetainedType::store(std::string_view frames, proto::EnvelopeParser& parser, std::uint64_t change, Instant now) {
  const std::lock_guard lock(mutex_);
  if (limit_bytes_ == 0) return;
  last_stored_at_ = std::max(last_stored_at_, now);  // another shard's turn may have begun later
  for_each_body(frames, [&](std::string_view body) {
    proto::Envelope message;
    parser.read(body, message);
    if (!message.has_batch) [[likely]] {
      return put(body, {}, message, change);
    }
    const std::optional<proto::LastRecord> last = proto::last_record_of(body, message, parser);
    if (last && last->envelope.sender == message.sender) put(last->record, last->epoch, last->envelope, change);
  });
  publish();
}

void RetainedType::put(std::string_view body, std::string_view epoch, const proto::Envelope& message,
                       std::uint64_t change) {
  const Key key{static_cast<std::uint32_t>(proto::xxh3(message.key)), message.has_key, message.key};
  const auto size = static_cast<std::uint32_t>(body.size() + epoch.size());
  Table& table = table_of(key.hash);
  const auto found = table.find(key);
  RetainedValue* value = found != table.end() ? *found : nullptr;

  // A trailer shows that the sender has several brokers.
  const bool is_cleared = message.message.empty();
  const bool is_needed = !is_cleared || message.trailer_bytes != 0 || !epoch.empty();
  const bool fits = proto::kHeaderBytes + size <= limit_bytes_;
  if (value != nullptr && (!is_needed || !fits || value->capacity < size || value->capacity > 2 * size + 16))
    erase(std::exchange(value, nullptr));
  if (!is_cleared && !fits) forgotten.add();
  if (!is_needed || !fits) return;

  if (value != nullptr) {
    unlink(value);
  } else {
    const std::uint32_t capacity = (size + 15) / 16 * 16;
    value =
        new (::operator new(sizeof(RetainedValue) + capacity)) RetainedValue{.hash = key.hash, .capacity = capacity};
    memory_bytes.add(memory_of(*value));
    table.insert(value);
  }
  char* const bytes = reinterpret_cast<char*>(value + 1);
  epoch.copy(bytes + body.copy(bytes, body.size()), epoch.size());
  value->change = change;
  value->stored_at = last_stored_at_;
  value->size = size;
  value->key_offset = message.has_key ? message.key.data() - body.data() : 0;
  value->key_bytes = message.key.size();
  value->has_key = message.has_key;
  value->is_cleared = is_cleared;
  link(value);
  // What a reload has put beyond the limit is left to trim().
  for (const std::uint64_t most = std::max(limit_bytes_, frame_bytes.get() - proto::kHeaderBytes - size);
       frame_bytes.get() > most;) {
    forget_oldest();
  }
}

void RetainedType::link(RetainedValue* value) {
  List& list = list_of(value->is_cleared);
  value->newer = nullptr;
  value->older = std::exchange(list.newest, value);
  (value->older != nullptr ? value->older->newer : list.oldest) = value;
  frame_bytes.add(proto::kHeaderBytes + value->size);
  keys.add(value->is_cleared ? 0 : 1);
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
  frame_bytes.subtract(proto::kHeaderBytes + value->size);
  keys.subtract(value->is_cleared ? 0 : 1);
}

void RetainedType::erase(RetainedValue* value) {
  unlink(value);
  Table& table = table_of(value->hash);
  table.erase(value);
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
  for (; share > 0 && frame_bytes.get() > limit_bytes_; --share) forget_oldest();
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
