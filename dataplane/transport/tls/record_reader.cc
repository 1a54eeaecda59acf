#include "dataplane/transport/tls/record_reader.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

namespace mx::dataplane::tls {
namespace {

using ReadStatus = RecordReader::Status;

// A key update is 27 bytes for its sender and several microseconds for the shard.
constexpr int kMostKeyUpdatesAtOnce = 16;

std::uint8_t byte_at(std::string_view bytes, std::size_t index) { return static_cast<std::uint8_t>(bytes[index]); }

ReadStatus refuse(RecordReader::Fault& fault, const char* cause, std::uint8_t alert) {
  ERR_clear_error();
  fault = {cause, alert};
  return ReadStatus::kFailed;
}

// RFC 8446 6.
std::optional<ReadStatus> on_alert(std::string_view content, RecordReader::Fault& fault) {
  if (content.size() != 2) return refuse(fault, "a malformed alert", SSL_AD_DECODE_ERROR);
  const int description = byte_at(content, 1);
  if (description == SSL_AD_CLOSE_NOTIFY) return ReadStatus::kEnded;
  if (description == SSL_AD_USER_CANCELLED) return std::nullopt;
  fault = {std::string("it sent the alert: ") + SSL_alert_desc_string_long(description), std::nullopt};
  return ReadStatus::kFailed;
}

}  // namespace

ReadStatus RecordReader::read(std::string_view& input, std::span<char> room, std::size_t& filled, Fault& fault) {
  key_updates_ = 0;
  while (!input.empty()) {
    if (room.size() - filled < kMaxCiphertextBytes) return Status::kRoomFull;
    std::string_view record;
    if (const auto status = take_record(input, record, fault)) return *status;
    const auto status = open(record, &room[filled], filled, fault);
    drop_partial();
    if (status) return *status;
  }
  return Status::kWantsInput;
}

std::optional<ReadStatus> RecordReader::take_record(std::string_view& input, std::string_view& record, Fault& fault) {
  if (partial_ != nullptr || input.size() < kRecordHeaderBytes) keep(input, kRecordHeaderBytes);
  const std::string_view header = partial_ != nullptr ? partial_->bytes() : input;
  if (header.size() < kRecordHeaderBytes) return Status::kWantsInput;

  const std::size_t length = byte_at(header, 3) << 8U | byte_at(header, 4);
  if (ContentType{byte_at(header, 0)} != ContentType::kApplicationData) {
    return refuse(fault, "a record that is not encrypted", SSL_AD_UNEXPECTED_MESSAGE);
  }
  if (length > kMaxCiphertextBytes) return refuse(fault, "a record that is too long", SSL_AD_RECORD_OVERFLOW);
  if (length <= kTagBytes) return refuse(fault, "a record that is too short", SSL_AD_BAD_RECORD_MAC);

  const std::size_t size = kRecordHeaderBytes + length;
  if (partial_ == nullptr && input.size() >= size) {
    record = input.substr(0, size);
    input.remove_prefix(size);
    return std::nullopt;
  }
  keep(input, size);
  if (partial_->size < size) return Status::kWantsInput;
  record = partial_->bytes();
  return std::nullopt;
}

// The block grows with the bytes that came, not with the length that the record declares.
void RecordReader::keep(std::string_view& input, std::size_t up_to_bytes) {
  const std::size_t have_bytes = partial_ != nullptr ? partial_->size : 0;
  if (have_bytes >= up_to_bytes) return;
  const std::string_view piece = input.substr(0, up_to_bytes - have_bytes);
  input.remove_prefix(piece.size());
  if (partial_ == nullptr || partial_->spare() < piece.size()) {
    Block* const grown = pool_.allocate(std::min(up_to_bytes, 2 * (have_bytes + piece.size())));
    pool_.charge(-std::int64_t{grown->capacity});
    if (partial_ != nullptr) grown->append(partial_->bytes());
    drop_partial();
    partial_ = grown;
  }
  partial_->append(piece);
}

void RecordReader::drop_partial() {
  if (partial_ == nullptr) return;
  pool_.charge(partial_->capacity);
  pool_.release(std::exchange(partial_, nullptr));
}

// RFC 8446 5.2 and 5.4: the content, then its real type, then any number of zeros.
std::optional<ReadStatus> RecordReader::open(std::string_view record, char* to, std::size_t& filled, Fault& fault) {
  const std::string_view sealed = record.substr(kRecordHeaderBytes, record.size() - kRecordHeaderBytes - kTagBytes);
  if (!key_.begin(record.data()) || !key_.transform(sealed, to) || !key_.check_tag(sealed.data() + sealed.size())) {
    return refuse(fault, "decryption failed or bad record mac", SSL_AD_BAD_RECORD_MAC);
  }
  if (sealed.size() > kRecordBytes + 1) return refuse(fault, "a record that is too long", SSL_AD_RECORD_OVERFLOW);
  const std::size_t type_at = std::string_view(to, sealed.size()).find_last_not_of('\0');
  if (type_at == std::string_view::npos) return refuse(fault, "a record with no type", SSL_AD_UNEXPECTED_MESSAGE);
  const std::string_view content(to, type_at);
  const auto type = static_cast<ContentType>(to[type_at]);

  if (type == ContentType::kHandshake && !content.empty()) return on_key_update(content, fault);
  if (type == ContentType::kAlert && key_update_bytes_ == 0) return on_alert(content, fault);
  if (type != ContentType::kApplicationData || key_update_bytes_ != 0) {
    return refuse(fault, "an unexpected record", SSL_AD_UNEXPECTED_MESSAGE);
  }
  filled += content.size();
  return std::nullopt;
}

// The one handshake message that a client may still send (RFC 8446 4.6). It must end its record (5.1).
std::optional<ReadStatus> RecordReader::on_key_update(std::string_view content, Fault& fault) {
  const std::string_view expected = kKeyUpdatePrefix.substr(key_update_bytes_, content.size());
  if (!content.starts_with(expected) || content.size() > expected.size() + 1) {
    return refuse(fault, "an unexpected handshake message", SSL_AD_UNEXPECTED_MESSAGE);
  }
  key_update_bytes_ += expected.size();
  if (content.size() == expected.size()) return std::nullopt;

  key_update_bytes_ = 0;
  const std::uint8_t request = byte_at(content, expected.size());
  if (request > 1) return refuse(fault, "a malformed key update", SSL_AD_ILLEGAL_PARAMETER);
  if (++key_updates_ > kMostKeyUpdatesAtOnce) return refuse(fault, "too many key updates", SSL_AD_UNEXPECTED_MESSAGE);
  if (!key_.update()) return refuse(fault, "cannot derive the next key", SSL_AD_INTERNAL_ERROR);
  update_requested_ |= request == 1;
  return std::nullopt;
}

}  // namespace mx::dataplane::tls
