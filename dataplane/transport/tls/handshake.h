// One connection's handshake, which OpenSSL does, as bytes in and bytes out. It ends with the keys for the records,
// and OpenSSL's state is then given up. The worker's thread, unless stated.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "dataplane/transport/tls/record_key.h"

namespace mx::dataplane::tls {

// A server's certificate, key and authorities.
using Credentials = std::shared_ptr<SSL_CTX>;
// A client's verified certificates, its own first. Null when it needed none.
using Chain = std::shared_ptr<STACK_OF(X509)>;

// Empties the thread's queue of OpenSSL errors and returns the first, which is the cause of the others. Any thread.
std::string take_error();

// Why these credentials would not let the client in, or nothing. Expiry is not a cause.
std::string verify_again(const Chain& chain, const Credentials& credentials);

class Handshake {
 public:
  // The most that OpenSSL holds for one, which a client reaches by declaring a long message.
  static constexpr std::size_t kMemoryBytes = 256 * 1024;

  enum class Status : std::uint8_t { kWantsInput, kDone, kEnded, kFailed };

  struct Result {
    RecordKey read_key;
    RecordKey write_key;
    std::size_t record_bytes = kRecordBytes;  // a client may ask for less (RFC 6066 4)
    Chain client_chain;
    std::size_t chain_memory_bytes = 0;
  };

  Handshake() = default;
  Handshake(const Handshake&) = delete;

  // Takes from `input` what belongs to the handshake. The credentials of the first call hold for all of it.
  Status advance(const Credentials& credentials, std::string_view& input);

  // The shard's thread, between steps.
  std::string take_output() { return std::exchange(output_, {}); }
  Result& result() { return result_; }
  const std::string& failure() const { return failure_; }

 private:
  static const BIO_METHOD* bio_method();
  static void note_secret(const SSL* ssl, const char* line);
  bool begin(const Credentials& credentials);
  bool finish();
  Status fail();

  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_{nullptr, SSL_free};
  std::string_view* input_ = nullptr;  // during a call
  std::string output_;
  Secret client_secret_;
  Secret server_secret_;
  Result result_;
  std::string failure_;
};

}  // namespace mx::dataplane::tls
