// Seals a connection's output into records, from the queue's blocks straight into the one that is sent, and keeps
// them until they have left. Shard thread.
#pragma once

#include <sys/uio.h>

#include <span>

#include "dataplane/memory/block_pool.h"
#include "dataplane/transport/tls/record_key.h"

namespace mx::dataplane::tls {

class RecordWriter {
 public:
  RecordWriter(BlockPool& pool, std::uint64_t records_per_key) : pool_(pool), records_per_key_(records_per_key) {}
  RecordWriter(const RecordWriter&) = delete;
  ~RecordWriter() { drop_unsent(); }

  void set_key(RecordKey key, std::size_t record_bytes);
  // The next data is preceded by a key update.
  void request_update() { update_due_ = true; }

  // Seals the `bytes` that follow the first `skipped` of the parts. Nothing may be unsent. Returns whether it could.
  bool write(std::span<const iovec> parts, std::size_t skipped, std::size_t bytes);
  // These two go behind what is unsent, which must hold no data. Only a connection's first alert is sent.
  void write_handshake(std::string_view records);
  void write_alert(std::uint8_t description);

  std::string_view unsent() const { return block_ != nullptr ? block_->bytes().substr(sent_bytes_) : ""; }
  // Of the records with data that have not left whole; their overhead is counted too.
  std::size_t unsent_data_bytes() const { return block_ != nullptr ? block_->size - data_from_ : 0; }
  // That unsent() lies in; null for none.
  Block* const& block() const { return block_; }
  // Returns the data bytes of the records that have now left whole.
  std::size_t note_sent(std::size_t bytes);

  std::size_t memory_bytes() const { return block_ != nullptr ? block_->capacity : 0; }
  void drop_unsent();

 private:
  void reserve(std::size_t bytes);
  bool begin_record(std::size_t content_bytes);
  bool add_content(std::string_view content);
  bool end_record(ContentType type);
  bool write_own(ContentType type, std::string_view content);

  BlockPool& pool_;
  const std::uint64_t records_per_key_;
  RecordKey key_;
  std::size_t record_bytes_ = kRecordBytes;
  bool update_due_ = false;
  bool finished_ = false;  // by an alert, or because the key is of no more use

  // In the block, our own records come first and those with data after them.
  Block* block_ = nullptr;
  std::size_t sent_bytes_ = 0;
  std::size_t data_from_ = 0;  // the first data record that has not left whole
};

}  // namespace mx::dataplane::tls
