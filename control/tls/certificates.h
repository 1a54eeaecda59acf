// Reads the files of the --tls flags. Any thread but a shard's.
#pragma once

#include <ctime>
#include <memory>
#include <string>

struct ssl_ctx_st;

namespace mx::control {

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;  // empty when clients need no certificate
};

struct Certificates {
  std::shared_ptr<ssl_ctx_st> credentials;
  std::time_t expires = 0;
  std::string summary;  // whose it is and until when
};

// Throws std::runtime_error, which names the flag, the file and the cause.
Certificates load_certificates(const TlsFiles& files);

}  // namespace mx::control
