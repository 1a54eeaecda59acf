#include "dataplane/transport/tls/record_key.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>

#include <algorithm>

namespace mx::dataplane::tls {
namespace {

const unsigned char* as_unsigned(const char* bytes) { return reinterpret_cast<const unsigned char*>(bytes); }

OSSL_PARAM octets(const char* name, const void* bytes, std::size_t size) {
  return OSSL_PARAM_construct_octet_string(name, const_cast<void*>(bytes), size);
}

}  // namespace

bool RecordKey::set(Use use, const EVP_CIPHER* cipher, const EVP_MD* digest, const Secret& secret) {
  context_.reset(EVP_CIPHER_CTX_new());
  digest_ = digest;
  secret_ = secret;
  return context_ && cipher != nullptr && digest != nullptr && secret.size > 0 &&
         EVP_CipherInit_ex2(context_.get(), cipher, nullptr, nullptr, use == Use::kSeal ? 1 : 0, nullptr) == 1 &&
         derive();
}

bool RecordKey::update() {
  Secret next;
  if (!expand("traffic upd", secret_.size, next)) return false;
  secret_ = next;
  return derive();
}

bool RecordKey::derive() {
  Secret key;
  Secret iv;
  if (!expand("key", EVP_CIPHER_CTX_get_key_length(context_.get()), key) || !expand("iv", iv_.size(), iv)) return false;
  std::copy_n(iv.bytes.begin(), iv_.size(), iv_.begin());
  sequence_ = 0;
  return EVP_CipherInit_ex2(context_.get(), nullptr, key.bytes.data(), nullptr, -1, nullptr) == 1;
}

// HKDF-Expand-Label of the secret, with no context.
bool RecordKey::expand(std::string_view label, std::size_t size, Secret& result) const {
  const std::unique_ptr<EVP_KDF, decltype(&EVP_KDF_free)> kdf(EVP_KDF_fetch(nullptr, OSSL_KDF_NAME_TLS1_3_KDF, nullptr),
                                                              EVP_KDF_free);
  const std::unique_ptr<EVP_KDF_CTX, decltype(&EVP_KDF_CTX_free)> context(EVP_KDF_CTX_new(kdf.get()), EVP_KDF_CTX_free);
  constexpr std::string_view kPrefix = "tls13 ";
  int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
  const std::array parameters{
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, const_cast<char*>(EVP_MD_get0_name(digest_)), 0),
      octets(OSSL_KDF_PARAM_KEY, secret_.bytes.data(), secret_.size),
      octets(OSSL_KDF_PARAM_PREFIX, kPrefix.data(), kPrefix.size()),
      octets(OSSL_KDF_PARAM_LABEL, label.data(), label.size()),
      OSSL_PARAM_construct_end(),
  };
  result.size = size;
  return context && EVP_KDF_derive(context.get(), result.bytes.data(), size, parameters.data()) == 1;
}

bool RecordKey::begin(const char* header) {
  auto nonce = iv_;
  for (std::size_t index = 0; index < sizeof sequence_; ++index) {
    nonce[nonce.size() - 1 - index] ^= static_cast<unsigned char>(sequence_ >> 8 * index);
  }
  ++sequence_;
  int ignored = 0;
  return EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(), -1, nullptr) == 1 &&
         EVP_CipherUpdate(context_.get(), nullptr, &ignored, as_unsigned(header), kRecordHeaderBytes) == 1;
}

bool RecordKey::transform(std::string_view from, char* to) {
  const int size = static_cast<int>(from.size());
  int written = 0;
  return EVP_CipherUpdate(context_.get(), reinterpret_cast<unsigned char*>(to), &written, as_unsigned(from.data()),
                          size) == 1 &&
         written == size;
}

bool RecordKey::write_tag(char* tag) {
  int ignored = 0;
  return EVP_CipherFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(tag), &ignored) == 1 &&
         EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1;
}

bool RecordKey::check_tag(const char* tag) {
  unsigned char unused = 0;
  int ignored = 0;
  return EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, const_cast<char*>(tag)) == 1 &&
         EVP_CipherFinal_ex(context_.get(), &unused, &ignored) == 1;
}

}  // namespace mx::dataplane::tls
