#include "dataplane/transport/tls/record_writer.h"

#include <openssl/ssl.h>

#include <algorithm>
#include <string>
#include <utility>

#include "proto/invariant.h"

namespace mx::dataplane::tls {
namespace {

// The header, the inner type and the tag (RFC 8446 5.2).
constexpr std::size_t kOverheadBytes = kRecordHeaderBytes + 1 + kTagBytes;
constexpr std::size_t kOwnRecordBytes = kOverheadBytes + kKeyUpdatePrefix.size() + 1;

}  // namespace

void RecordWriter::set_key(RecordKey key, std::size_t record_bytes) {
  key_ = std::move(key);
  record_bytes_ = record_bytes;
}

bool RecordWriter::write(std::span<const iovec> parts, std::size_t skipped, std::size_t bytes) {
  MX_INVARIANT(block_ == nullptr);
  if (bytes == 0) return true;
  if (finished_) return false;
  reserve(kOwnRecordBytes + bytes + (bytes / record_bytes_ + 1) * kOverheadBytes);
  bool works = true;
  if (std::exchange(update_due_, false) || key_.records() >= records_per_key_) {
    works = write_own(ContentType::kHandshake, std::string(kKeyUpdatePrefix) + '\0') && key_.update();
  }
  for (const iovec* part = parts.data(); works && bytes > 0;) {
    std::size_t left_bytes = std::min(bytes, record_bytes_);
    bytes -= left_bytes;
    works = begin_record(left_bytes);
    while (works && left_bytes > 0) {
      for (; skipped >= part->iov_len; ++part) skipped -= part->iov_len;
      const std::size_t piece_bytes = std::min(part->iov_len - skipped, left_bytes);
      works = add_content({static_cast<const char*>(part->iov_base) + skipped, piece_bytes});
      skipped += piece_bytes;
      left_bytes -= piece_bytes;
    }
    works = works && end_record(ContentType::kApplicationData);
  }
  finished_ = !works;
  if (!works) drop_unsent();
  return works;
}

void RecordWriter::write_handshake(std::string_view records) {
  if (records.empty()) return;
  reserve(records.size());
  block_->append(records);
  data_from_ = block_->size;
}

void RecordWriter::write_alert(std::uint8_t description) {
  if (std::exchange(finished_, true)) return;
  const char level = description == SSL_AD_CLOSE_NOTIFY ? SSL3_AL_WARNING : SSL3_AL_FATAL;
  reserve(kOwnRecordBytes);
  if (!write_own(ContentType::kAlert, std::string{level, static_cast<char>(description)})) drop_unsent();
}

void RecordWriter::reserve(std::size_t bytes) {
  MX_INVARIANT(block_ == nullptr || data_from_ == block_->size);
  Block* const grown = pool_.allocate(unsent().size() + bytes);
  grown->append(unsent());
  drop_unsent();
  block_ = grown;
  data_from_ = grown->size;
}

bool RecordWriter::write_own(ContentType type, std::string_view content) {
  const bool works = begin_record(content.size()) && add_content(content) && end_record(type);
  data_from_ = block_->size;
  return works;
}

bool RecordWriter::begin_record(std::size_t content_bytes) {
  MX_INVARIANT(block_->spare() >= content_bytes + kOverheadBytes);
  const std::size_t length = content_bytes + 1 + kTagBytes;
  const std::array<char, kRecordHeaderBytes> header{static_cast<char>(ContentType::kApplicationData), 3, 3,
                                                    static_cast<char>(length >> 8U), static_cast<char>(length)};
  block_->append({header.data(), header.size()});
  return key_.begin(header.data());
}

bool RecordWriter::add_content(std::string_view content) {
  char* const to = block_->end();
  block_->size += content.size();
  return key_.transform(content, to);
}

bool RecordWriter::end_record(ContentType type) {
  const char inner_type = static_cast<char>(type);
  const bool works = add_content({&inner_type, 1}) && key_.write_tag(block_->end());
  block_->size += kTagBytes;
  return works;
}

std::size_t RecordWriter::note_sent(std::size_t bytes) {
  if (block_ == nullptr) return 0;
  sent_bytes_ += bytes;
  std::size_t data_bytes = 0;
  while (data_from_ < block_->size) {
    // All but the last are full.
    const std::size_t size = std::min(record_bytes_ + kOverheadBytes, block_->size - data_from_);
    if (data_from_ + size > sent_bytes_) break;
    data_from_ += size;
    data_bytes += size - kOverheadBytes;
  }
  if (sent_bytes_ == block_->size) drop_unsent();
  return data_bytes;
}

void RecordWriter::drop_unsent() {
  if (block_ != nullptr) pool_.release(std::exchange(block_, nullptr));
  sent_bytes_ = data_from_ = 0;
}

}  // namespace mx::dataplane::tls
