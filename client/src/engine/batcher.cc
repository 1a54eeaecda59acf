// Gathers plain events into batches. Under the engine's lock.
#include "client/src/engine/batcher.h"

#include <cstring>
#include <stdexcept>

#include "client/src/engine/engine.h"
#include "proto/reserved.h"

namespace multiplexer::detail {
namespace {

constexpr std::uint32_t kRecordField = MessageBatch::kMessageFieldNumber;
// The most that an envelope adds to its records and key: ids, type, lengths, and one pair of confirmation numbers.
constexpr std::size_t kBatchEnvelopeBytes = 56;

void make_room(Batch& batch, std::size_t bytes) {
  batch.capacity = std::max(bytes, 2 * batch.capacity);
  std::unique_ptr<char[]> larger(new char[batch.capacity]);
  if (batch.size != 0) std::memcpy(larger.get(), batch.bytes.get(), batch.size);
  batch.bytes = std::move(larger);
}

}  // namespace

void check_delivery(std::uint32_t type, const std::optional<std::string>& key, const Delivery& delivery) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) throw std::invalid_argument("a delivery's " + rule);
  };
  require(type > mx::proto::message_type::kLastReserved, "type must not be one of the protocol's, up to 99");
  require(!key || key->size() <= MAX_KEY_SIZE, "key must be at most " + std::to_string(MAX_KEY_SIZE) + " bytes");
  require(delivery.max_records >= 1 && delivery.max_records <= MAX_BATCH_RECORDS,
          "max_records must be 1 to " + std::to_string(MAX_BATCH_RECORDS));
  require(delivery.max_bytes >= 1 && delivery.max_bytes <= MAX_MESSAGE_SIZE,
          "max_bytes must be 1 to " + std::to_string(MAX_MESSAGE_SIZE));
  require(delivery.max_delay >= 0 && delivery.max_delay <= MAX_SECONDS, "max_delay must be 0 to MAX_SECONDS");
  require(!delivery.confirm || delivery.retry_after > 0, "retry_after must be over 0");
  require(delivery.timeout < 0 || delivery.timeout > (delivery.batch ? delivery.max_delay : 0),
          delivery.batch ? "timeout must be over its max_delay, or negative" : "timeout must be over 0, or negative");
}

Batcher::Open::Open(Batcher& batcher, TypeSetting& owner, std::uint64_t opened)
    : setting(owner), order(opened), timer(batcher.engine_.timers, [this, &batcher] { batcher.seal(*this); }) {}

void Batcher::set(std::uint32_t type, const std::optional<std::string>& key, const std::optional<Delivery>& delivery) {
  seal_all();
  TypeSetting& setting = settings_[type];
  if (key && delivery) {
    setting.by_key[*key] = *delivery;
  } else if (key) {
    setting.by_key.erase(*key);
  } else {
    setting.whole = delivery;
    if (!delivery) setting.by_key.clear();
  }
  if (!setting.whole && setting.by_key.empty()) settings_.erase(type);
}

const Delivery* Batcher::setting_for(const mx::proto::Envelope& message) {
  const auto of_type = settings_.find(message.type);
  if (of_type == settings_.end()) return nullptr;
  found_ = &of_type->second;
  if (message.has_key) {
    if (const auto of_key = found_->by_key.find(message.key); of_key != found_->by_key.end()) return &of_key->second;
  }
  return found_->whole ? &*found_->whole : nullptr;
}

inline Batcher::Open& Batcher::open(TypeSetting& setting, const mx::proto::Envelope& message,
                                    const Delivery& delivery) {
  if (!message.has_key) {
    if (setting.open_without_key != nullptr) return *setting.open_without_key;
  } else if (const auto found = setting.open_by_key.find(message.key); found != setting.open_by_key.end()) {
    return *found->second;
  }
  return open_another(setting, message, delivery);
}

Batcher::Open& Batcher::open_another(TypeSetting& setting, const mx::proto::Envelope& message,
                                     const Delivery& delivery) {
  engine_.read_clock();
  ++opened_;
  Open& fresh = *(open_[opened_] = std::make_unique<Open>(*this, setting, opened_));
  Batch& batch = *fresh.batch;
  batch.type = message.type;
  batch.delivery = delivery;
  batch.deadline = after(engine_.now(), duration_of(delivery.timeout));
  if (message.has_key) {
    setting.open_by_key[batch.key.emplace(message.key)] = &fresh;
  } else {
    setting.open_without_key = &fresh;
  }
  if (open_.size() == 1) {  // with many keys open, one guess each would be too much memory
    make_room(batch, setting.last_bytes);
    batch.records.reserve(setting.last_records);
  }
  if (delivery.batch && delivery.max_delay > 0) {
    fresh.timer.set(after(engine_.now(), duration_of(delivery.max_delay)));
  } else {
    eager_[opened_] = &fresh;
    fresh.timer.set(batch.deadline);
    engine_.note_output();
  }
  return fresh;
}

void Batcher::add(const Draft& draft, const Delivery& delivery, const TicketPtr& ticket) {
  TypeSetting& setting = *found_;
  const std::size_t field_bytes = mx::proto::bytes_field_bytes(kRecordField, draft.size());
  const std::size_t envelope_bytes = kBatchEnvelopeBytes + draft.fields().key.size();
  if (delivery.confirm) check_message_size(envelope_bytes + field_bytes);
  if (!delivery.batch) seal_all();

  Open* current = &open(setting, draft.fields(), delivery);
  if (current->batch->size != 0 && envelope_bytes + current->batch->size + field_bytes > delivery.max_bytes) {
    seal(*current);
    current = &open(setting, draft.fields(), delivery);
  }
  Batch& batch = *current->batch;
  if (batch.size + field_bytes > batch.capacity) make_room(batch, batch.size + field_bytes);
  char* at = mx::proto::write_varint(batch.bytes.get() + batch.size, mx::proto::bytes_tag(kRecordField));
  draft.write(mx::proto::write_varint(at, draft.size()));
  batch.size += field_bytes;
  Batch::Record& record = batch.records.emplace_back();
  record.id = draft.fields().id;
  record.end = batch.size;
  if (ticket != nullptr) record.ticket = ticket;
  ++open_records_;
  open_bytes_ += field_bytes;
  if (!delivery.batch || batch.records.size() >= delivery.max_records ||
      envelope_bytes + batch.size >= delivery.max_bytes) {
    seal(*current);
  }
}

void Batcher::seal(Open& open) {
  std::shared_ptr<Batch> batch = std::move(open.batch);
  if (batch->key) {
    open.setting.open_by_key.erase(*batch->key);
  } else {
    open.setting.open_without_key = nullptr;
  }
  open.setting.last_bytes = batch->size;
  open.setting.last_records = batch->records.size();
  open_records_ -= batch->records.size();
  open_bytes_ -= batch->size;
  const std::uint64_t order = open.order;
  eager_.erase(order);
  open_.erase(order);

  if (batch->delivery.confirm) return engine_.unconfirmed.add(std::move(batch));

  const std::unique_ptr<char[]> bytes = std::move(batch->bytes);
  const std::string_view fields(bytes.get(), batch->size);
  Sending sending;
  if (batch->records.size() == 1) {
    std::string_view alone;
    mx::proto::detail::read_bytes(fields.data() + 1, fields.data() + fields.size(), alone);
    sending.ticket = batch->records[0].ticket;
    const auto write = [&](char* at) { alone.copy(at, alone.size()); };
    return engine_.outbox.send_body(alone.size(), write, batch->type, batch->records[0].id, sending, batch->deadline);
  }
  sending.ticket = std::make_shared<Ticket>();
  sending.ticket->batch = batch;
  Draft draft(batch->envelope(0, 0, fields));
  engine_.complete(draft);
  engine_.outbox.send(draft, sending, batch->deadline);
}

}  // namespace multiplexer::detail
