// The delivery settings, and the batches that are open under them. Under the engine's lock.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/src/engine/outbox.h"

namespace multiplexer::detail {

struct Batch {
  struct Record {
    std::uint64_t id;
    std::size_t end;  // of its field in `bytes`
    TicketPtr ticket;
  };

  // The record as a field of a MessageBatch.
  std::string_view field(std::size_t index) const {
    const std::size_t begin = index == 0 ? 0 : records[index - 1].end;
    return {bytes.get() + begin, records[index].end - begin};
  }

  // What goes around the records.
  mx::proto::Envelope envelope(std::uint64_t id, std::uint64_t sender, std::string_view fields) const {
    return {.id = id,
            .sender = sender,
            .key = key ? std::string_view(*key) : std::string_view(),
            .batch = fields,
            .type = type,
            .has_key = key.has_value(),
            .has_batch = true};
  }

  std::uint32_t type = 0;
  std::optional<std::string> key;
  Delivery delivery;
  Time deadline;
  std::vector<Record> records;
  std::unique_ptr<char[]> bytes;  // a MessageBatch
  std::size_t size = 0;
  std::size_t capacity = 0;
};

// Throws std::invalid_argument with the cause. Any thread.
void check_delivery(std::uint32_t type, const std::optional<std::string>& key, const Delivery& delivery);

class Batcher {
 public:
  explicit Batcher(Engine& engine) : engine_(engine) {}

  // No key: for the whole type. No delivery: clears, and for the whole type clears its keys too.
  void set(std::uint32_t type, const std::optional<std::string>& key, const std::optional<Delivery>& delivery);
  // The setting that a plain event goes by, or null.
  const Delivery* setting_for(const mx::proto::Envelope& message);

  void add(const Draft& draft, const Delivery& delivery, const TicketPtr& ticket);
  void seal_all() {
    while (!open_.empty()) seal(*open_.begin()->second);
  }
  // Those with no delay, which go when a connection has nothing left to write.
  bool has_eager() const { return !eager_.empty(); }
  void seal_eager() {
    while (!eager_.empty()) seal(*eager_.begin()->second);
  }

  std::size_t open_records() const { return open_records_; }
  std::size_t open_bytes() const { return open_bytes_; }

 private:
  struct Open;
  struct TypeSetting {
    std::optional<Delivery> whole;
    std::map<std::string, Delivery, std::less<>> by_key;
    Open* open_without_key = nullptr;
    std::map<std::string, Open*, std::less<>> open_by_key;
    // Of its last batch, as a guess at the next one's.
    std::size_t last_bytes = 0;
    std::size_t last_records = 0;
  };
  struct Open {
    Open(Batcher& batcher, TypeSetting& owner, std::uint64_t opened);

    TypeSetting& setting;
    std::uint64_t order;
    std::shared_ptr<Batch> batch = std::make_shared<Batch>();
    Timer timer;
  };

  Open& open(TypeSetting& setting, const mx::proto::Envelope& message, const Delivery& delivery);
  Open& open_another(TypeSetting& setting, const mx::proto::Envelope& message, const Delivery& delivery);
  void seal(Open& open);

  Engine& engine_;
  std::map<std::uint32_t, TypeSetting> settings_;
  TypeSetting* found_ = nullptr;                         // by the last setting_for()
  std::map<std::uint64_t, std::unique_ptr<Open>> open_;  // in the order opened
  std::map<std::uint64_t, Open*> eager_;
  std::uint64_t opened_ = 0;
  std::size_t open_records_ = 0;
  std::size_t open_bytes_ = 0;
};

}  // namespace multiplexer::detail
