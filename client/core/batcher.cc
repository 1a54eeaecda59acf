// Gathers plain events into batches.
#include "client/core/batcher.h"

#include <cstring>
#include <stdexcept>

#include "proto/reserved.h"

namespace multiplexer::core {
namespace {

// The most that the address or the rule of a repeat adds.
constexpr std::size_t kRepeatBytes = 24;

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

void Batcher::set(std::uint32_t type, const std::optional<std::string>& key, const std::optional<Delivery>& delivery) {
  seal_all();
  TypeSetting& setting = settings_.try_emplace(type, &context_.memory).first->second;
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

const Delivery* Batcher::find_setting(const mx::proto::Envelope& message) {
  const auto of_type = settings_.find(message.type);
  if (of_type == settings_.end()) return nullptr;
  found_ = &of_type->second;
  if (message.has_key) {
    if (const auto of_key = found_->by_key.find(message.key); of_key != found_->by_key.end()) return &of_key->second;
  }
  return found_->whole ? &*found_->whole : nullptr;
}

inline Batch& Batcher::open(const mx::proto::Envelope& message, const Delivery& delivery, const LanePtr* lane) {
  if (lane != nullptr) return open_on_lane(message, delivery, *lane);
  if (!message.has_key) {
    if (found_->open_without_key == nullptr) found_->open_without_key = &open_another(message, delivery);
    return *found_->open_without_key;
  }
  if (const auto found = found_->open_by_key.find(message.key); found != found_->open_by_key.end())
    return *found->second;
  // A key keeps its order across types, so it has one open batch at most.
  for (auto& [type, setting] : settings_) {
    if (&setting == found_) continue;
    if (const auto other = setting.open_by_key.find(message.key); other != setting.open_by_key.end())
      seal(*other->second);
  }
  Batch& batch = open_another(message, delivery);
  return *(found_->open_by_key[batch.key] = &batch);
}

// So has a lane, which keeps the order of all that is on it.
Batch& Batcher::open_on_lane(const mx::proto::Envelope& message, const Delivery& delivery, const LanePtr& lane) {
  if (const auto found = open_by_lane_.find(lane.get()); found != open_by_lane_.end()) {
    Batch& batch = *found->second;
    if (batch.type == message.type && batch.has_key == message.has_key && batch.key == message.key) return batch;
    seal(batch);
  }
  Batch& batch = open_another(message, delivery);
  batch.lane = lane;
  return *(open_by_lane_[lane.get()] = &batch);
}

Batch& Batcher::open_another(const mx::proto::Envelope& message, const Delivery& delivery) {
  const Time now = context_.read_clock();
  Batch& batch = *(open_[++opened_] = spare_.take());
  batch.order = opened_;
  batch.type = message.type;
  batch.has_key = message.has_key;
  batch.key = message.key;
  batch.delivery = delivery;
  batch.deadline = after(now, duration_of(delivery.timeout));
  const bool delayed = delivery.batch && delivery.max_delay > 0;
  seal_times_.set(batch, delayed ? after(now, duration_of(delivery.max_delay)) : batch.deadline);
  context_.due_by(seal_times_.earliest());
  if (!delayed) {
    eager_[opened_] = &batch;
    context_.has_output = true;
  }
  return batch;
}

char* Batcher::claim(const Draft& draft, const Delivery& delivery, const LanePtr* lane) {
  claimed_bytes_ = mx::proto::bytes_field_bytes(kRecordField, draft.size());
  const std::size_t envelope_bytes = kEnvelopeBytes + draft.fields().key.size();
  if (delivery.confirm) check_message_size(envelope_bytes + kRepeatBytes + claimed_bytes_);
  if (!delivery.batch) seal_all();

  claimed_ = &open(draft.fields(), delivery, lane);
  if (claimed_->size != 0 && envelope_bytes + claimed_->size + claimed_bytes_ > delivery.max_bytes) {
    seal(*claimed_);
    claimed_ = &open(draft.fields(), delivery, lane);
  }
  Batch& batch = *claimed_;
  if (batch.size + claimed_bytes_ > batch.capacity) make_room(batch, batch.size + claimed_bytes_);
  char* const at = mx::proto::write_varint(batch.bytes.get() + batch.size, mx::proto::bytes_tag(kRecordField));
  return mx::proto::write_varint(at, draft.size());
}

void Batcher::seal(Batch& open) {
  std::unique_ptr<Batch> batch = std::move(open_.extract(open.order).mapped());
  if (claimed_ == &open) claimed_ = nullptr;
  eager_.erase(batch->order);
  seal_times_.set(*batch, kNever);
  TypeSetting& setting = settings_.at(batch->type);
  if (batch->lane != nullptr) {
    open_by_lane_.erase(batch->lane.get());
  } else if (batch->has_key) {
    setting.open_by_key.erase(batch->key);
  } else {
    setting.open_without_key = nullptr;
  }
  open_records_ -= batch->records;
  open_bytes_ -= batch->size;

  context_.read_clock();
  if (batch->records != 0) {  // a claim may have been abandoned
    if (batch->delivery.confirm) return unconfirmed_.add(std::move(batch));
    send(*batch);
  }
  spare_.give(std::move(batch));
}

void Batcher::send(const Batch& batch) {
  Sending sending{
      .timeout = time_left(context_.now, batch.deadline), .lane = lane_of(batch.lane), .patient = batch.patient()};
  const std::string_view fields = batch.fields();
  if (batch.records == 1) {
    std::string_view alone;
    mx::proto::detail::read_bytes(fields.data() + 1, fields.data() + fields.size(), alone);
    sending.token = batch.token_of(0);
    alone.copy(outbox_.claim(alone.size(), sending, batch.envelope(0, 0, {})), alone.size());
    return outbox_.commit(alone.size(), sending);
  }
  TicketPtr ticket;
  if (!batch.tokens.empty()) {
    ticket = ledger_.open_ticket();
    ticket->record_tokens = batch.tokens;
    sending.ticket = &ticket;
  }
  Draft draft(batch.envelope(0, 0, fields));
  draft.complete(context_.next_id(), context_.instance_id);
  outbox_.send(draft, sending);
}

void Batcher::check_time() {
  while (Batch* batch = seal_times_.take_due(context_.now)) seal(*batch);
  context_.due_by(seal_times_.earliest());
}

}  // namespace multiplexer::core
