// One direction of an established TLS 1.3 connection: its traffic secret, and the AEAD that protects its records
// (RFC 8446 5.2, 5.3 and 7). OpenSSL does the cryptography. One thread at a time.
#pragma once

#include <openssl/evp.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

namespace mx::dataplane::tls {

inline constexpr std::size_t kRecordBytes = 16 * 1024;  // of plaintext
inline constexpr std::size_t kRecordHeaderBytes = 5;
inline constexpr std::size_t kTagBytes = 16;

enum class ContentType : std::uint8_t { kAlert = 21, kHandshake = 22, kApplicationData = 23 };

// A KeyUpdate message, but for its last byte, which says whether the other side must send one too.
inline constexpr std::string_view kKeyUpdatePrefix{"\x18\x00\x00\x01", 4};

// Wiped when it goes.
struct Secret {
  ~Secret() { OPENSSL_cleanse(bytes.data(), bytes.size()); }

  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  std::size_t size = 0;
};

// Every call that returns a bool says whether it worked. After one that did not, the key must not be used again.
class RecordKey {
 public:
  enum class Use : std::uint8_t { kOpen, kSeal };

  // `cipher` is AES-GCM or ChaCha20-Poly1305.
  bool set(Use use, const EVP_CIPHER* cipher, const EVP_MD* digest, const Secret& secret);
  // Moves on to the next secret.
  bool update();
  // Under this secret.
  std::uint64_t records() const { return sequence_; }

  // A record is begin(), then its content in any pieces, then its tag.
  bool begin(const char* header);
  bool transform(std::string_view from, char* to);
  bool write_tag(char* tag);
  bool check_tag(const char* tag);

 private:
  bool derive();
  bool expand(std::string_view label, std::size_t size, Secret& result) const;

  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_{nullptr, EVP_CIPHER_CTX_free};
  const EVP_MD* digest_ = nullptr;
  Secret secret_;
  std::array<unsigned char, 12> iv_{};
  std::uint64_t sequence_ = 0;
};

}  // namespace mx::dataplane::tls
