#include "dataplane/transport/tls/handshake.h"

#include <openssl/err.h>

#include <algorithm>
#include <system_error>

namespace mx::dataplane::tls {
namespace {

// Of the TLS 1.3 suites that the host's OpenSSL is set up for, all but AES-CCM, which cannot take a record in pieces.
std::string usable_suites(const SSL* ssl) {
  std::string names;
  const STACK_OF(SSL_CIPHER)* const suites = SSL_get_ciphers(ssl);
  for (int index = 0; index < sk_SSL_CIPHER_num(suites); ++index) {
    const SSL_CIPHER* const suite = sk_SSL_CIPHER_value(suites, index);
    const auto id = SSL_CIPHER_get_id(suite);
    if (id != TLS1_3_CK_AES_128_GCM_SHA256 && id != TLS1_3_CK_AES_256_GCM_SHA384 &&
        id != TLS1_3_CK_CHACHA20_POLY1305_SHA256) {
      continue;
    }
    names.append(names.empty() ? "" : ":").append(SSL_CIPHER_get_name(suite));
  }
  return names;
}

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

std::string verify_again(const Chain& chain, const Credentials& credentials) {
  const std::unique_ptr<X509_STORE_CTX, decltype(&X509_STORE_CTX_free)> check(X509_STORE_CTX_new(),
                                                                              X509_STORE_CTX_free);
  if (!check || X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(credentials.get()),
                                    sk_X509_value(chain.get(), 0), chain.get()) != 1) {
    return take_error();
  }
  X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_NO_CHECK_TIME);
  if (X509_verify_cert(check.get()) == 1) return {};
  return X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()));
}

const BIO_METHOD* Handshake::bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* const made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "handshake");
    BIO_meth_set_read_ex(made, [](BIO* bio, char* room, std::size_t size, std::size_t* read) {
      std::string_view& input = *static_cast<Handshake*>(BIO_get_data(bio))->input_;
      *read = input.copy(room, size);
      input.remove_prefix(*read);
      *read == 0 ? BIO_set_retry_read(bio) : BIO_clear_retry_flags(bio);
      return *read == 0 ? 0 : 1;
    });
    BIO_meth_set_write_ex(made, [](BIO* bio, const char* bytes, std::size_t size, std::size_t* written) {
      static_cast<Handshake*>(BIO_get_data(bio))->output_.append(bytes, size);
      *written = size;
      return 1;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; });
    return made;
  }();
  return method;
}

// OpenSSL 3.0 gives out the traffic secrets only as lines for a key log: a label, the client's random and the secret.
void Handshake::note_secret(const SSL* ssl, const char* line) {
  Handshake& handshake = *static_cast<Handshake*>(BIO_get_data(SSL_get_rbio(ssl)));
  const std::string_view text = line;
  const bool is_clients = text.starts_with("CLIENT_TRAFFIC_SECRET_0 ");
  if (!is_clients && !text.starts_with("SERVER_TRAFFIC_SECRET_0 ")) return;
  Secret& secret = is_clients ? handshake.client_secret_ : handshake.server_secret_;
  const char* const digits = line + text.rfind(' ') + 1;
  if (OPENSSL_hexstr2buf_ex(secret.bytes.data(), secret.bytes.size(), &secret.size, digits, '\0') != 1) secret.size = 0;
}

bool Handshake::begin(const Credentials& credentials) {
  SSL_CTX_set_keylog_callback(credentials.get(), note_secret);
  ssl_.reset(SSL_new(credentials.get()));
  BIO* const bio = ssl_ ? BIO_new(bio_method()) : nullptr;
  if (bio == nullptr) return false;
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  SSL_set_min_proto_version(ssl_.get(), TLS1_3_VERSION);
  SSL_set_read_ahead(ssl_.get(), 0);  // what follows the handshake is not OpenSSL's
  // A resumed session would outlive a change of authorities. A ticket would also be the first record under our key.
  SSL_set_num_tickets(ssl_.get(), 0);
  return SSL_set_ciphersuites(ssl_.get(), usable_suites(ssl_.get()).c_str()) == 1;
}

Handshake::Status Handshake::advance(const Credentials& credentials, std::string_view& input) {
  ERR_clear_error();
  if (!ssl_ && !begin(credentials)) return fail();
  input_ = &input;
  switch (SSL_get_error(ssl_.get(), SSL_accept(ssl_.get()))) {
    case SSL_ERROR_NONE:
      return finish() ? Status::kDone : fail();
    case SSL_ERROR_WANT_READ:
      return Status::kWantsInput;
    case SSL_ERROR_ZERO_RETURN:
      return Status::kEnded;
    default:
      return fail();
  }
}

bool Handshake::finish() {
  const SSL_CIPHER* const suite = SSL_get_current_cipher(ssl_.get());
  const EVP_CIPHER* const cipher = EVP_get_cipherbynid(SSL_CIPHER_get_cipher_nid(suite));
  const EVP_MD* const digest = SSL_CIPHER_get_handshake_digest(suite);
  if (!result_.read_key.set(RecordKey::Use::kOpen, cipher, digest, client_secret_) ||
      !result_.write_key.set(RecordKey::Use::kSeal, cipher, digest, server_secret_)) {
    return false;
  }
  const unsigned limit = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl_.get()));
  if (limit >= TLSEXT_max_fragment_length_512 && limit <= TLSEXT_max_fragment_length_4096) {
    result_.record_bytes = std::size_t{256} << limit;
  }
  if (STACK_OF(X509)* const chain = SSL_get0_verified_chain(ssl_.get())) {
    result_.client_chain.reset(X509_chain_up_ref(chain),
                               [](STACK_OF(X509) * own) { sk_X509_pop_free(own, X509_free); });
    if (!result_.client_chain) return false;
    for (int index = 0; index < sk_X509_num(chain); ++index) {
      // Parsed, a certificate takes several times its encoding.
      result_.chain_memory_bytes += 4096 + 4 * std::max(i2d_X509(sk_X509_value(chain, index), nullptr), 0);
    }
  }
  ssl_.reset();
  return true;
}

Handshake::Status Handshake::fail() {
  failure_ = take_error();
  if (const long verdict = ssl_ ? SSL_get_verify_result(ssl_.get()) : X509_V_OK; verdict != X509_V_OK) {
    failure_ += std::string(": ") + X509_verify_cert_error_string(verdict);
  }
  ssl_.reset();
  return Status::kFailed;
}

}  // namespace mx::dataplane::tls
