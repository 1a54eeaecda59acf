// Opens the records of an established connection, from where they were received straight into the caller's buffer.
// Shard thread.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "dataplane/memory/block_pool.h"
#include "dataplane/transport/tls/record_key.h"

namespace mx::dataplane::tls {

class RecordReader {
 public:
  // The most that follows a header (RFC 8446 5.2).
  static constexpr std::size_t kMaxCiphertextBytes = kRecordBytes + 256;

  enum class Status : std::uint8_t { kWantsInput, kRoomFull, kEnded, kFailed };

  struct Fault {
    std::string cause;
    std::optional<std::uint8_t> alert;  // that the peer should be sent
  };

  explicit RecordReader(BlockPool& pool) : pool_(pool) {}
  RecordReader(const RecordReader&) = delete;
  ~RecordReader() { drop_partial(); }

  void set_key(RecordKey key) { key_ = std::move(key); }

  // Takes from `input`, and adds authentic data to the `filled` bytes of `room`. It must not be called again after
  // kEnded or kFailed, and the latter sets `fault`.
  Status read(std::string_view& input, std::span<char> room, std::size_t& filled, Fault& fault);

  // Whether the peer has asked, since the last call, that we change our key too.
  bool take_update_request() { return std::exchange(update_requested_, false); }
  // Of a record that has not come whole. This is no queue's memory, so it is taken off the pool's balance.
  std::size_t memory_bytes() const { return partial_ != nullptr ? partial_->capacity : 0; }
  void drop_partial();

 private:
  // These return nothing to go on with the next record.
  std::optional<Status> take_record(std::string_view& input, std::string_view& record, Fault& fault);
  std::optional<Status> open(std::string_view record, char* to, std::size_t& filled, Fault& fault);
  std::optional<Status> on_key_update(std::string_view content, Fault& fault);
  void keep(std::string_view& input, std::size_t up_to_bytes);

  BlockPool& pool_;
  RecordKey key_;
  Block* partial_ = nullptr;
  std::uint8_t key_update_bytes_ = 0;  // of a message that spans records
  std::uint8_t key_updates_ = 0;       // in this read
  bool update_requested_ = false;
};

}  // namespace mx::dataplane::tls
