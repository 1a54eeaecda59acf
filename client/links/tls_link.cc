// TLS 1.3 over a TCP link, with OpenSSL.
#include "client/links/tls_link.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <system_error>

#include "proto/text.h"

namespace multiplexer::links {
namespace {

using core::Transfer;

constexpr std::size_t kTlsRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// So TLS never keeps back part of a record where epoll cannot see it.
static_assert(core::Link::kLeastReadBytes >= kTlsRecordBytes);

// Empties the thread's queue of errors, and returns the first, which is the cause of the others.
std::string take_openssl_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return std::generic_category().message(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

// OpenSSL's own socket BIO calls write(), which raises SIGPIPE in the user's program.
int send_without_signal(BIO* bio, const char* bytes, int size) {
  BIO_clear_retry_flags(bio);
  const ssize_t sent = send(*static_cast<const int*>(BIO_get_data(bio)), bytes, size, MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) BIO_set_retry_write(bio);
  return static_cast<int>(sent);
}

// What the files say at the time.
struct TlsSetup {
  explicit TlsSetup(const TlsOptions& options);

  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> shared{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
  std::unique_ptr<BIO_METHOD, decltype(&BIO_meth_free)> output{BIO_meth_new(BIO_TYPE_SOURCE_SINK, "send"),
                                                               BIO_meth_free};
};

TlsSetup::TlsSetup(const TlsOptions& options) {
  SSL_CTX* context = shared.get();
  if (context == nullptr || output == nullptr) throw std::runtime_error("TLS: " + take_openssl_error());
  BIO_meth_set_write(output.get(), send_without_signal);
  BIO_meth_set_ctrl(output.get(),
                    [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; });

  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // Whatever ca_file holds is trusted, be it a root or an intermediate.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_mode(context, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);  // frames carry their length, so a cut shows anyway
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });  // never ask at the terminal

  const auto require = [](int result, const char* what, const std::string& file) {
    if (result == 1) return;
    throw std::invalid_argument("cannot use " + mx::proto::in_quotes(file) + " as " + what + ": " +
                                take_openssl_error());
  };
  ERR_clear_error();
  require(options.ca_file.empty() ? SSL_CTX_set_default_verify_paths(context)
                                  : SSL_CTX_load_verify_file(context, options.ca_file.c_str()),
          "the TLS authorities", options.ca_file);
  if (options.certificate_file.empty() != options.key_file.empty()) {
    throw std::invalid_argument("a TLS client certificate needs both a certificate file and a key file");
  }
  if (options.certificate_file.empty()) return;
  require(SSL_CTX_use_certificate_chain_file(context, options.certificate_file.c_str()), "the TLS certificate",
          options.certificate_file);
  require(SSL_CTX_use_PrivateKey_file(context, options.key_file.c_str(), SSL_FILETYPE_PEM), "the TLS key",
          options.key_file);
  require(SSL_CTX_check_private_key(context), "the TLS key", options.key_file);
}

class TlsLink final : public TcpLink {
 public:
  TlsLink(Poller& poller, const core::SocketAddress& address, core::LinkId id, const TlsOptions& options,
          std::string name)
      : TcpLink(poller, address, id), options_(options), name_(std::move(name)) {
    if (name_.ends_with('.')) name_.pop_back();  // certificates and SNI have names without it
  }

  Transfer::Status establish() override {
    if (session_ == nullptr) {
      if (const Transfer::Status status = TcpLink::establish(); status != Transfer::kDone) return status;
      try {
        start_session();
      } catch (const std::exception& error) {
        return fail(error.what()).status;
      }
    }
    ERR_clear_error();
    return status_of(SSL_connect(session_.get()));
  }

  Transfer read(std::span<char> room) override {
    Transfer total;
    while (total.status == Transfer::kDone && room.size() - total.bytes >= kLeastReadBytes) {
      std::size_t bytes = 0;
      ERR_clear_error();
      total.status = status_of(SSL_read_ex(session_.get(), &room[total.bytes], room.size() - total.bytes, &bytes));
      total.bytes += bytes;
    }
    return total;
  }

  Transfer write(std::span<iovec> pieces) override {
    Transfer total;
    std::size_t offset = 0;  // into the first piece
    while (total.status == Transfer::kDone && !pieces.empty()) {
      record_.clear();
      while (!pieces.empty() && record_.size() < kTlsRecordBytes) {
        const std::size_t bytes = std::min(pieces[0].iov_len - offset, kTlsRecordBytes - record_.size());
        record_.append(static_cast<const char*>(pieces[0].iov_base) + offset, bytes);
        offset = offset + bytes == pieces[0].iov_len ? 0 : offset + bytes;
        if (offset == 0) pieces = pieces.subspan(1);
      }
      std::size_t bytes = 0;
      ERR_clear_error();
      total.status = status_of(SSL_write_ex(session_.get(), record_.data(), record_.size(), &bytes));
      total.bytes += bytes;
    }
    record_unfinished_ = total.status != Transfer::kDone;
    return total;
  }

  void end_output() override {
    // The frames of an unfinished record go to another broker, so this one must never get the rest of it.
    if (!record_unfinished_) SSL_shutdown(session_.get());
    ERR_clear_error();
    TcpLink::end_output();
  }

  // A record that is not all acknowledged cannot be read at all.
  std::size_t unacknowledged_bytes() override {
    const std::size_t bytes = TcpLink::unacknowledged_bytes();
    return bytes == 0 ? 0 : bytes + kTlsRecordBytes;
  }

 private:
  // The files are read for each connection, since they may have been renewed.
  void start_session() {
    setup_.emplace(options_);
    session_.reset(SSL_new(setup_->shared.get()));
    SSL* session = session_.get();
    BIO* output = session != nullptr ? BIO_new(setup_->output.get()) : nullptr;
    if (output == nullptr) throw std::runtime_error("TLS: " + take_openssl_error());
    BIO_set_data(output, &socket_);
    BIO_set_init(output, 1);
    SSL_set0_wbio(session, output);
    SSL_set0_rbio(session, BIO_new_socket(socket_, BIO_NOCLOSE));
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    // An empty name would turn the check off.
    const bool named = core::SocketAddress::parse({name_, 0})
                           ? X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), name_.c_str()) == 1
                           : !name_.empty() && SSL_set1_host(session, name_.c_str()) == 1 &&
                                 SSL_set_tlsext_host_name(session, name_.c_str()) == 1;
    if (!named) throw std::runtime_error("TLS: cannot verify the name " + mx::proto::in_quotes(name_));
  }

  Transfer::Status status_of(int result) {
    const int system_error = errno;
    switch (SSL_get_error(session_.get(), result)) {
      case SSL_ERROR_NONE:
        return Transfer::kDone;
      case SSL_ERROR_WANT_READ:
      case SSL_ERROR_WANT_WRITE:
        return Transfer::kWait;
      case SSL_ERROR_ZERO_RETURN:
        return fail("the broker closed the connection").status;
      case SSL_ERROR_SYSCALL:
        return fail("TLS: " + std::generic_category().message(system_error)).status;
      default:
        std::string why = "TLS: " + take_openssl_error();
        if (const long verdict = SSL_get_verify_result(session_.get()); verdict != X509_V_OK) {
          why += std::string(": ") + X509_verify_cert_error_string(verdict);
        }
        return fail(std::move(why)).status;
    }
  }

  const TlsOptions& options_;
  std::string name_;
  std::optional<TlsSetup> setup_;
  std::unique_ptr<SSL, decltype(&SSL_free)> session_{nullptr, SSL_free};
  std::string record_;
  bool record_unfinished_ = false;
};

}  // namespace

void check_tls_files(const TlsOptions& options) { const TlsSetup setup(options); }

std::unique_ptr<core::Link> connect_with_tls(Poller& poller, const core::SocketAddress& address, core::LinkId id,
                                             const TlsOptions& options, const std::string& host) {
  return std::make_unique<TlsLink>(poller, address, id, options,
                                   options.server_name.empty() ? host : options.server_name);
}

}  // namespace multiplexer::links
