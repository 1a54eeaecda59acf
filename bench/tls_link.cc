// A Link that speaks TLS 1.3 over another Link. Generator thread only.
#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "bench/link.h"

namespace mxbench {
namespace {

[[noreturn]] void throw_tls_error(std::string_view what) {
  std::string reason(256, '\0');
  ERR_error_string_n(ERR_get_error(), reason.data(), reason.size());
  throw std::runtime_error(fmt::format("{}: {}", what, reason.c_str()));
}

class TlsLink final : public Link {
 public:
  TlsLink(std::unique_ptr<Link> inner, const std::string& ca_file) : inner_(std::move(inner)) {
    if (!context_ || SSL_CTX_load_verify_file(context_.get(), ca_file.c_str()) != 1) {
      throw_tls_error("cannot load " + ca_file);
    }
    SSL_CTX_set_min_proto_version(context_.get(), TLS1_3_VERSION);
    SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
  }

  Id connect(const Address& address) override {
    const Id id = inner_->connect(address);
    SSL* ssl = SSL_new(context_.get());
    sessions_.emplace_back().ssl.reset(ssl);
    if (ssl == nullptr || SSL_set1_host(ssl, address.host.c_str()) != 1) {
      throw_tls_error("cannot start TLS");
    }
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_connect_state(ssl);
    check(ssl, SSL_do_handshake(ssl));
    flush(id);
    return id;
  }

  std::size_t send(Id id, std::string_view bytes) override {
    SSL* ssl = sessions_[id].ssl.get();
    if (SSL_is_init_finished(ssl) == 0 || !sessions_[id].unsent.empty()) {
      return 0;
    }
    std::size_t written = 0;
    check(ssl, SSL_write_ex(ssl, bytes.data(), bytes.size(), &written));
    flush(id);
    return written;
  }

  std::size_t receive(Id id, std::span<char> buffer) override {
    SSL* ssl = sessions_[id].ssl.get();
    // OpenSSL may hold most of a record from before. Leaving room for it means that all of the input fits `buffer`,
    // so nothing stays behind where poll() cannot see it.
    const std::size_t received = inner_->receive(id, buffer.first(buffer.size() - SSL3_RT_MAX_PACKET_SIZE));
    BIO_write(SSL_get_rbio(ssl), buffer.data(), static_cast<int>(received));
    std::size_t total = 0;
    for (std::size_t read = 0; check(ssl, SSL_read_ex(ssl, &buffer[total], buffer.size() - total, &read));) {
      total += read;
    }
    flush(id);
    return total;
  }

  std::span<const Id> poll() override {
    std::erase_if(blocked_, [this](Id id) {
      std::string& unsent = sessions_[id].unsent;
      return unsent.erase(0, inner_->send(id, unsent)).empty();
    });
    return inner_->poll();
  }

  void mute(Id id) override { inner_->mute(id); }

  [[nodiscard]] std::string cipher() const override {
    const SSL_CIPHER* suite = sessions_.empty() ? nullptr : SSL_get_current_cipher(sessions_.front().ssl.get());
    return suite == nullptr ? "" : OBJ_nid2ln(SSL_CIPHER_get_cipher_nid(suite));
  }

 private:
  struct Session {
    std::unique_ptr<SSL, decltype(&SSL_free)> ssl{nullptr, SSL_free};
    std::string unsent;  // Ciphertext that the inner link had no room for.
  };

  // Whether the call succeeded; false when it needs more input.
  static bool check(const SSL* ssl, int result) {
    if (result == 1) {
      return true;
    }
    const int error = SSL_get_error(ssl, result);
    if (error == SSL_ERROR_WANT_READ) {
      return false;
    }
    if (error == SSL_ERROR_ZERO_RETURN) {
      throw std::runtime_error("the broker closed a connection");
    }
    if (const auto verdict = SSL_get_verify_result(ssl); verdict != X509_V_OK) {
      throw std::runtime_error(
          fmt::format("the broker's certificate was refused: {}", X509_verify_cert_error_string(verdict)));
    }
    throw_tls_error("TLS failed");
  }

  void flush(Id id) {
    Session& session = sessions_[id];
    BIO* output = SSL_get_wbio(session.ssl.get());
    char* data = nullptr;
    const auto size = static_cast<std::size_t>(BIO_get_mem_data(output, &data));
    if (size == 0) {
      return;
    }
    std::string_view ciphertext(data, size);
    if (session.unsent.empty()) {
      ciphertext.remove_prefix(inner_->send(id, ciphertext));
      if (!ciphertext.empty()) {
        blocked_.push_back(id);
      }
    }
    session.unsent.append(ciphertext);
    BIO_reset(output);
  }

  std::unique_ptr<Link> inner_;
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
  std::vector<Session> sessions_;
  std::vector<Id> blocked_;
};

}  // namespace

std::unique_ptr<Link> make_tls_link(std::unique_ptr<Link> inner, const std::string& ca_file) {
  return std::make_unique<TlsLink>(std::move(inner), ca_file);
}

}  // namespace mxbench
