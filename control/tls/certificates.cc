#include "control/tls/certificates.h"

#include <fmt/chrono.h>
#include <openssl/err.h>

#include <filesystem>

#include "dataplane/transport/tls/handshake.h"
#include "proto/text.h"

namespace mx::control {
namespace {

std::string take_cause(const std::string& path, const char* expected) {
  const unsigned long code = ERR_peek_error();
  const std::string cause = dataplane::tls::take_error();
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent)) return "it is a folder";
  if (ERR_SYSTEM_ERROR(code) || ERR_GET_LIB(code) == ERR_LIB_SSL) return cause;
  return fmt::format("it holds no {} in PEM format ({})", expected, cause);
}

[[noreturn]] void refuse(const char* flag, const std::string& path, const std::string& cause) {
  ERR_clear_error();
  throw std::runtime_error(fmt::format("{} {}: {}", flag, proto::in_quotes(path), cause));
}

// The key goes first: OpenSSL then drops it if the certificate is another's, whatever their kinds.
void load_identity(SSL_CTX* context, const TlsFiles& files) {
  bool asked_for_passphrase = false;
  SSL_CTX_set_default_passwd_cb_userdata(context, &asked_for_passphrase);
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void* asked) {
    *static_cast<bool*>(asked) = true;
    return -1;
  });
  if (SSL_CTX_use_PrivateKey_file(context, files.key.c_str(), SSL_FILETYPE_PEM) != 1) {
    refuse("--tls-key", files.key,
           asked_for_passphrase ? "it needs a passphrase; remove that with `openssl pkey`"
                                : take_cause(files.key, "private key"));
  }
  if (SSL_CTX_use_certificate_chain_file(context, files.certificate.c_str()) != 1) {
    refuse("--tls-certificate", files.certificate, take_cause(files.certificate, "certificate chain"));
  }
  SSL_CTX_set_default_passwd_cb(context, nullptr);
  if (SSL_CTX_check_private_key(context) != 1) {
    refuse("--tls-key", files.key, "it is not the key of " + proto::in_quotes(files.certificate));
  }
}

void load_client_authorities(SSL_CTX* context, const std::string& path) {
  if (SSL_CTX_load_verify_file(context, path.c_str()) != 1) {
    refuse("--tls-client-ca", path, take_cause(path, "certificates"));
  }
  X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);  // an intermediate may be listed
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
}

}  // namespace

Certificates load_certificates(const TlsFiles& files) {
  ERR_clear_error();
  const dataplane::tls::Credentials credentials(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!credentials) throw std::runtime_error("cannot set up TLS: " + dataplane::tls::take_error());
  SSL_CTX_set_mode(credentials.get(), SSL_MODE_NO_AUTO_CHAIN);  // the clients' authorities are not our chain
  load_identity(credentials.get(), files);
  if (!files.client_ca.empty()) load_client_authorities(credentials.get(), files.client_ca);

  const X509* const certificate = SSL_CTX_get0_certificate(credentials.get());
  std::tm end{};
  ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &end);
  const std::time_t expires = timegm(&end);
  char subject[256];
  X509_NAME_oneline(X509_get_subject_name(certificate), subject, sizeof subject);
  return {credentials, expires,
          fmt::format("the certificate of {}, which {} {:%F %T} UTC", proto::in_quotes(subject),
                      expires < std::time(nullptr) ? "EXPIRED on" : "expires on", end)};
}

}  // namespace mx::control
