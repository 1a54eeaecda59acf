// The records of one batch, from its opening until it is sent or confirmed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/core/context.h"

namespace multiplexer::core {

struct Batch {
  std::string_view fields() const { return {bytes.get(), size}; }
  Token token_of(std::size_t record) const { return record < tokens.size() ? tokens[record] : 0; }
  bool patient() const { return delivery.timeout == DEFAULT_TIMEOUT; }

  // What goes around the records.
  mx::proto::Envelope envelope(std::uint64_t id, std::uint64_t sender, std::string_view records_fields) const {
    return {.id = id,
            .sender = sender,
            .key = key,
            .batch = records_fields,
            .type = type,
            .has_key = has_key,
            .has_batch = true};
  }

  std::uint32_t type = 0;
  bool has_key = false;
  std::string key;
  LanePtr lane;
  Delivery delivery;
  Time deadline;
  std::size_t records = 0;
  std::vector<Token> tokens;      // by record, as far as the last that has one
  std::unique_ptr<char[]> bytes;  // a MessageBatch
  std::size_t size = 0;
  std::size_t capacity = 0;

  // While it is open.
  std::uint64_t order = 0;
  std::size_t heap_position = 0;
};

// Keeps spent batches for their buffers.
class SpareBatches {
 public:
  std::unique_ptr<Batch> take() {
    if (spare_.empty()) return std::make_unique<Batch>();
    std::unique_ptr<Batch> batch = std::move(spare_.back());
    spare_.pop_back();
    kept_bytes_ -= sizeof(Batch) + batch->capacity;
    return batch;
  }

  void give(std::unique_ptr<Batch> batch) {
    batch->lane.reset();
    if (kept_bytes_ + batch->capacity > kMostKeptBytes) return;
    kept_bytes_ += sizeof(Batch) + batch->capacity;
    batch->records = batch->size = 0;
    batch->tokens.clear();
    spare_.push_back(std::move(batch));
  }

 private:
  static constexpr std::size_t kMostKeptBytes = 4 * 1024 * 1024;

  std::vector<std::unique_ptr<Batch>> spare_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace multiplexer::core
