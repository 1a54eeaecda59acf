// One connection's TLS, as bytes in and bytes out. One thread at a time: the worker for the handshake, then the shard.
#pragma once

#include <openssl/ssl.h>
#include <sys/uio.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mx::dataplane::tls {

// A server's certificate, key and authorities.
using Credentials = std::shared_ptr<SSL_CTX>;

inline constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

// Empties the thread's queue of OpenSSL errors and returns the first, which is the cause of the others.
std::string take_error();

class Session {
 public:
  enum class Status : std::uint8_t { kWantsInput, kDone, kEnded, kFailed };

  explicit Session(std::uint64_t records_per_key) : records_per_key_(records_per_key) {}
  Session(const Session&) = delete;

  // Takes from `input` what belongs to the handshake. The credentials of the first call hold for all of it.
  Status shake_hands(const Credentials& credentials, std::string_view& input);
  // After the handshake, on any thread: why these would not let the client in, or nothing. Expiry is not a cause.
  std::string objection_of(const Credentials& credentials) const;

  // Takes from `input` and adds to the `filled` bytes of `room`. kDone means that the room is full.
  Status decrypt(std::string_view& input, std::span<char> room, std::size_t& filled);
  // Adds to unsent() the `bytes` that follow the first `skipped` of the parts. Returns whether it could.
  bool encrypt(std::span<const iovec> parts, std::size_t skipped, std::size_t bytes);
  // Adds the close_notify alert to unsent(), once.
  void say_goodbye();

  std::string_view unsent() const { return std::string_view(output_).substr(sent_bytes_); }
  // Returns the plaintext bytes of the records that have now left whole.
  std::size_t note_sent(std::size_t bytes);

  // After kFailed, or a failed encrypt().
  const std::string& failure() const { return failure_; }

 private:
  struct Record {
    std::size_t end;  // in output_
    std::size_t plaintext_bytes;
  };
  struct FreeChain {
    void operator()(STACK_OF(X509) * chain) const { sk_X509_pop_free(chain, X509_free); }
  };

  static const BIO_METHOD* bio_method();
  bool begin(const Credentials& credentials);
  bool write_record(const char* plaintext, std::size_t bytes);
  Status status_of(int result);

  const std::uint64_t records_per_key_;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_{nullptr, SSL_free};
  std::unique_ptr<STACK_OF(X509), FreeChain> client_chain_;
  std::string_view* input_ = nullptr;  // during a call
  std::string output_;
  std::size_t sent_bytes_ = 0;
  std::vector<Record> records_;  // those that have not left whole
  std::uint64_t written_records_ = 0;
  std::string failure_;
};

}  // namespace mx::dataplane::tls
