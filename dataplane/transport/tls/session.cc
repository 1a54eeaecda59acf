#include "dataplane/transport/tls/session.h"

#include <openssl/err.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

namespace mx::dataplane::tls {
namespace {

// The header, the inner type and the tag (RFC 8446 5.2).
constexpr std::size_t kRecordOverheadBytes = 5 + 1 + 16;
// A key update is 27 bytes for its sender and several microseconds for the shard.
constexpr int kMostKeyUpdatesAtOnce = 16;

}  // namespace

std::string take_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  if (ERR_GET_LIB(code) == ERR_LIB_SSL) {
    if (ERR_GET_REASON(code) == SSL_R_WRONG_VERSION_NUMBER) return "it does not speak TLS";
    if (ERR_GET_REASON(code) == SSL_R_UNSUPPORTED_PROTOCOL) return "it does not offer TLS 1.3";
  }
  const char* const reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

const BIO_METHOD* Session::bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "session");
    BIO_meth_set_read_ex(made, [](BIO* bio, char* room, std::size_t size, std::size_t* read) {
      std::string_view& input = *static_cast<Session*>(BIO_get_data(bio))->input_;
      *read = input.copy(room, size);
      input.remove_prefix(*read);
      *read == 0 ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
      return *read == 0 ? 0 : 1;
    });
    BIO_meth_set_write_ex(made, [](BIO* bio, const char* bytes, std::size_t size, std::size_t* written) {
      static_cast<Session*>(BIO_get_data(bio))->output_.append(bytes, size);
      *written = size;
      return 1;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; });
    return made;
  }();
  return method;
}

bool Session::begin(const Credentials& credentials) {
  ssl_.reset(SSL_new(credentials.get()));
  BIO* const bio = ssl_ ? BIO_new(bio_method()) : nullptr;
  if (bio == nullptr) {
    failure_ = take_error();
    return false;
  }
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  SSL_set_min_proto_version(ssl_.get(), TLS1_3_VERSION);
  SSL_set_num_tickets(ssl_.get(), 0);                  // a resumed session would outlive a change of authorities
  SSL_set_mode(ssl_.get(), SSL_MODE_RELEASE_BUFFERS);  // an idle connection holds no buffer
  SSL_clear_mode(ssl_.get(), SSL_MODE_AUTO_RETRY);     // so that decrypt() sees each key update
  return true;
}

Session::Status Session::shake_hands(const Credentials& credentials, std::string_view& input) {
  ERR_clear_error();
  if (!ssl_ && !begin(credentials)) return Status::kFailed;
  input_ = &input;
  const Status status = status_of(SSL_accept(ssl_.get()));
  if (status != Status::kDone) return status;
  if (STACK_OF(X509)* const chain = SSL_get0_verified_chain(ssl_.get())) client_chain_.reset(X509_chain_up_ref(chain));
  return status;
}

std::string Session::objection_of(const Credentials& credentials) const {
  if (!client_chain_) return {};
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> check(X509_STORE_CTX_new(),
                                                                              X509_STORE_CTX_free);
  if (!check || X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(credentials.get()),
                                    sk_X509_value(client_chain_.get(), 0), client_chain_.get()) != 1) {
    return take_error();
  }
  X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_NO_CHECK_TIME);
  if (X509_verify_cert(check.get()) == 1) return {};
  return X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()));
}

Session::Status Session::decrypt(std::string_view& input, std::span<char> room, std::size_t& filled) {
  input_ = &input;
  for (int key_updates = 0; room.size() - filled >= kRecordBytes;) {
    std::size_t bytes = 0;
    const Status status = status_of(SSL_read_ex(ssl_.get(), &room[filled], kRecordBytes, &bytes));
    filled += bytes;
    if (status == Status::kDone && !input.empty()) continue;
    if (status == Status::kEnded || status == Status::kFailed) return status;
    if (input.empty()) return Status::kWantsInput;
    if (++key_updates > kMostKeyUpdatesAtOnce) {
      failure_ = "too many key updates";
      return Status::kFailed;
    }
  }
  return Status::kDone;
}

bool Session::encrypt(std::span<const iovec> parts, std::size_t skipped, std::size_t bytes) {
  output_.reserve(output_.size() + bytes + (bytes / kRecordBytes + 1) * kRecordOverheadBytes);
  std::array<char, kRecordBytes> gathered;
  std::size_t gathered_bytes = 0;
  for (const iovec* part = parts.data(); bytes > 0;) {
    for (; skipped >= part->iov_len; ++part) skipped -= part->iov_len;
    const std::size_t record_bytes = std::min(bytes, kRecordBytes);
    const std::size_t piece_bytes = std::min(part->iov_len - skipped, record_bytes - gathered_bytes);
    const char* plaintext = static_cast<const char*>(part->iov_base) + skipped;
    skipped += piece_bytes;
    if (piece_bytes < record_bytes) {
      std::memcpy(&gathered[gathered_bytes], plaintext, piece_bytes);
      gathered_bytes += piece_bytes;
      if (gathered_bytes < record_bytes) continue;
      plaintext = gathered.data();
      gathered_bytes = 0;
    }
    if (!write_record(plaintext, record_bytes)) return false;
    bytes -= record_bytes;
  }
  return true;
}

bool Session::write_record(const char* plaintext, std::size_t bytes) {
  if (++written_records_ % records_per_key_ == 0) SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
  std::string_view no_input;
  input_ = &no_input;
  std::size_t written = 0;
  if (status_of(SSL_write_ex(ssl_.get(), plaintext, bytes, &written)) != Status::kDone) return false;
  records_.push_back({output_.size(), bytes});
  return true;
}

void Session::say_goodbye() {
  if ((SSL_get_shutdown(ssl_.get()) & SSL_SENT_SHUTDOWN) != 0) return;
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
}

std::size_t Session::note_sent(std::size_t bytes) {
  sent_bytes_ += bytes;
  std::size_t plaintext_bytes = 0;
  auto record = records_.begin();
  for (; record != records_.end() && record->end <= sent_bytes_; ++record) plaintext_bytes += record->plaintext_bytes;
  records_.erase(records_.begin(), record);
  if (sent_bytes_ == output_.size()) {
    std::string().swap(output_);
    sent_bytes_ = 0;
  }
  return plaintext_bytes;
}

Session::Status Session::status_of(int result) {
  switch (SSL_get_error(ssl_.get(), result)) {
    case SSL_ERROR_NONE:
      return Status::kDone;
    case SSL_ERROR_WANT_READ:
      return Status::kWantsInput;
    case SSL_ERROR_ZERO_RETURN:
      return Status::kEnded;
    default:
      failure_ = take_error();
      if (const long verdict = SSL_get_verify_result(ssl_.get()); verdict != X509_V_OK) {
        failure_ += std::string(": ") + X509_verify_cert_error_string(verdict);
      }
      return Status::kFailed;
  }
}

}  // namespace mx::dataplane::tls
