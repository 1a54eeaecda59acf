// The delivery settings, and the batches that are open under them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "client/core/unconfirmed.h"

namespace multiplexer::core {

// Throws std::invalid_argument with the cause. Any thread.
void check_delivery(std::uint32_t type, const std::optional<std::string>& key, const Delivery& delivery);

class Batcher {
 public:
  Batcher(Context& context, Ledger& ledger, Outbox& outbox, Unconfirmed& unconfirmed, SpareBatches& spare)
      : context_(context), ledger_(ledger), outbox_(outbox), unconfirmed_(unconfirmed), spare_(spare) {}

  // No key: for the whole type. No delivery: clears, and for the whole type clears its keys too.
  void set(std::uint32_t type, const std::optional<std::string>& key, const std::optional<Delivery>& delivery);
  // The setting that a plain event goes by, or null.
  const Delivery* setting_for(const mx::proto::Envelope& message) {
    return settings_.empty() ? nullptr : find_setting(message);
  }

  // For the message of the last setting_for(): returns where to write it. commit() adds it, if it is the next call.
  char* claim(const Draft& draft, const Delivery& delivery, const LanePtr* lane);
  void commit(Token token);

  // Adds an event if it belongs in the batch that got the last one, and fits. `write_body` has `slack` bytes to spare.
  template <typename WriteBody>
  [[gnu::always_inline]] bool append(const BareEvent& event, std::size_t body_bytes, std::size_t slack,
                                     WriteBody write_body) {
    Batch* const batch = claimed_;
    if (batch == nullptr || batch->type != event.type || !batch->delivery.batch || batch->lane != nullptr ||
        batch->has_key != (event.key != nullptr) || (batch->has_key && batch->key != *event.key)) {
      return false;
    }
    claimed_bytes_ = mx::proto::bytes_field_bytes(kRecordField, body_bytes);
    const std::size_t size = batch->size + claimed_bytes_;
    if (size + slack > batch->capacity || kEnvelopeBytes + batch->key.size() + size > batch->delivery.max_bytes)
      return false;
    char* const field = batch->bytes.get() + batch->size;
    *field = static_cast<char>(mx::proto::bytes_tag(kRecordField));
    write_body(mx::proto::write_varint(field + 1, body_bytes));
    commit(0);
    return true;
  }
  bool any_open() const { return !open_.empty(); }
  bool has_setting(std::uint32_t type) const { return !settings_.empty() && settings_.contains(type); }

  void seal_all() {
    while (!open_.empty()) seal(*open_.begin()->second);
  }
  // Those with no delay, which go when a connection has nothing left to write.
  bool has_eager() const { return !eager_.empty(); }
  void seal_eager() {
    while (!eager_.empty()) seal(*eager_.begin()->second);
  }
  void check_time();

  std::size_t open_records() const { return open_records_; }
  std::size_t open_bytes() const { return open_bytes_; }

 private:
  static constexpr std::uint32_t kRecordField = MessageBatch::kMessageFieldNumber;
  // The most that an envelope adds to its records and key: ids, type, lengths, and one pair of confirmation numbers.
  static constexpr std::size_t kEnvelopeBytes = 56;

  struct TypeSetting {
    explicit TypeSetting(std::pmr::memory_resource* memory) : open_by_key(memory) {}

    std::optional<Delivery> whole;
    std::map<std::string, Delivery, std::less<>> by_key;
    Batch* open_without_key = nullptr;
    std::pmr::map<std::string_view, Batch*> open_by_key;  // the keys are the batches' own
  };

  const Delivery* find_setting(const mx::proto::Envelope& message);
  Batch& open(const mx::proto::Envelope& message, const Delivery& delivery, const LanePtr* lane);
  Batch& open_on_lane(const mx::proto::Envelope& message, const Delivery& delivery, const LanePtr& lane);
  Batch& open_another(const mx::proto::Envelope& message, const Delivery& delivery);
  void seal(Batch& open);
  void send(const Batch& batch);

  Context& context_;
  Ledger& ledger_;
  Outbox& outbox_;
  Unconfirmed& unconfirmed_;
  SpareBatches& spare_;
  std::map<std::uint32_t, TypeSetting> settings_;
  TypeSetting* found_ = nullptr;  // by the last setting_for()
  Batch* claimed_ = nullptr;      // the last to get a message, while it is open
  std::size_t claimed_bytes_ = 0;
  std::pmr::map<std::uint64_t, std::unique_ptr<Batch>> open_{&context_.memory};  // in the order opened
  std::pmr::map<std::uint64_t, Batch*> eager_{&context_.memory};
  std::pmr::map<const Lane*, Batch*> open_by_lane_{&context_.memory};
  Deadlines<Batch> seal_times_;
  std::uint64_t opened_ = 0;
  std::size_t open_records_ = 0;
  std::size_t open_bytes_ = 0;
};

[[gnu::always_inline]] inline void Batcher::commit(Token token) {
  Batch& batch = *claimed_;
  if (token != 0) {
    batch.tokens.resize(batch.records);
    batch.tokens.push_back(token);
  }
  batch.size += claimed_bytes_;
  ++batch.records;
  open_bytes_ += claimed_bytes_;
  ++open_records_;
  if (!batch.delivery.batch || batch.records >= batch.delivery.max_records ||
      kEnvelopeBytes + batch.key.size() + batch.size >= batch.delivery.max_bytes) {
    seal(batch);
  }
}

}  // namespace multiplexer::core
