// The TLS transport over epoll on loopback, with its real worker. The test is its shard, its clock and its clients.
#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>

#include <csignal>
#include <deque>
#include <future>
#include <random>

#include "dataplane/transport/epoll/epoll_transport.h"
#include "dataplane/transport/kernel/sockets.h"
#include "dataplane/transport/tls/tls_transport.h"

namespace mx::dataplane::tls {
namespace {

using namespace std::chrono_literals;

Credentials make_credentials() {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), EVP_sha256());
  Credentials credentials(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  EXPECT_EQ(SSL_CTX_use_cert_and_key(credentials.get(), certificate.get(), key.get(), nullptr, 1), 1);
  return credentials;
}

struct Client {
  void send_raw(std::string_view bytes) const {
    ASSERT_EQ(write(socket.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }
  void send(std::string_view bytes) const {
    ASSERT_EQ(SSL_write(ssl.get(), bytes.data(), static_cast<int>(bytes.size())), std::ssize(bytes));
  }
  // Reads one record, if one has come. Returns SSL_get_error().
  int read() {
    char record[kRecordBytes];
    const int result = SSL_read(ssl.get(), record, sizeof record);
    received.append(record, std::max(result, 0));
    const int error = SSL_get_error(ssl.get(), result);
    take_error();
    return error;
  }

  Descriptor socket;
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl{nullptr, SSL_free};
  std::string received;

  // As the shard sees it.
  std::optional<StreamId> stream;
  std::string delivered;
  std::optional<bool> failed;  // once it has ended
  bool writable = true;
};

class TlsTransport : public ::testing::Test, StreamEvents {
 protected:
  TlsTransport() {
    std::signal(SIGPIPE, SIG_IGN);
    SocketTransport::Listeners listeners;
    listeners[1] = listen_on("127.0.0.1", 0);
    port_ = local_address(listeners[1].get()).port;
    const int small_bytes = 20'000;
    setsockopt(listeners[1].get(), SOL_SOCKET, SO_SNDBUF, &small_bytes, sizeof small_bytes);
    std::unique_ptr<SocketTransport> inner = make_epoll_transport();
    inner->accept_for(std::move(listeners), {inner.get()});
    transport_ = wrap(std::move(inner), *service_);
    transport_->start(*this);
  }
  ~TlsTransport() override { service_.reset(); }

  template <typename Condition>
  void poll_until(Condition condition) {
    const Instant deadline = std::chrono::steady_clock::now() + 60s;
    while (!condition()) {
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("timed out");
      if (!transport_->poll(now_)) transport_->wait(1ms);
    }
  }

  Client& connect() {
    Client& client = clients_.emplace_back();
    client.socket = Descriptor(::socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}};
    or_throw(::connect(client.socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
    fcntl(client.socket.get(), F_SETFL, O_NONBLOCK);
    client.ssl.reset(SSL_new(client_context_.get()));
    SSL_set_fd(client.ssl.get(), client.socket.get());
    poll_until([&] { return client.stream.has_value(); });
    return client;
  }

  // Returns before the transport has seen the client's last flight.
  Client& shake_hands() {
    Client& client = connect();
    poll_until([&] { return SSL_connect(client.ssl.get()) == 1; });
    return client;
  }

  Client& establish() {
    Client& client = shake_hands();
    client.send("hello");
    poll_until([&] { return client.delivered == "hello"; });
    client.delivered.clear();
    return client;
  }

  // In parts of random sizes. Returns what was taken.
  std::size_t offer(Client& client, std::string_view bytes) {
    std::vector<iovec> parts;
    for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(parts.back().iov_len)) {
      parts.push_back({const_cast<char*>(rest.data()), std::min(rest.size(), random_() % (1 << random_() % 17))});
    }
    Send send{*client.stream, parts, bytes.size()};
    transport_->send({&send, 1});
    EXPECT_FALSE(send.failed);
    client.writable = send.taken == send.bytes;
    return send.taken;
  }

  std::string noise(std::size_t size) {
    std::string bytes(size, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random_());
    return bytes;
  }

  void expect_failure(Client& client, Failure failure) {
    poll_until([&] { return client.failed.has_value(); });
    EXPECT_TRUE(*client.failed);
    EXPECT_EQ(service_->failures.count(static_cast<std::size_t>(failure)), 1U);
  }

  std::optional<Service> service_{std::in_place, make_credentials(),
                                  Limits{.handshakes_per_shard = 3, .records_per_key = 5}};
  std::unique_ptr<Transport> transport_;
  Instant now_{1h};
  std::mt19937_64 random_{1};

 private:
  Client& client_of(StreamId stream) {
    return *std::find_if(clients_.rbegin(), clients_.rend(), [&](const Client& each) { return each.stream == stream; });
  }
  void on_open(StreamId stream, const proto::SocketAddress&, Listener) override { clients_.back().stream = stream; }
  std::span<char> input_space(StreamId /*stream*/) override {
    static std::vector<char> space(kReadBudgetBytes);
    return space;
  }
  void on_data(StreamId stream, std::string_view bytes) override { client_of(stream).delivered += bytes; }
  void on_end(StreamId stream, bool failed) override { EXPECT_FALSE(std::exchange(client_of(stream).failed, failed)); }
  void on_writable(StreamId stream) override { client_of(stream).writable = true; }

  const Credentials client_context_{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
  std::deque<Client> clients_;
  std::uint16_t port_ = 0;
};

TEST_F(TlsTransport, EveryByteArrivesThroughShortSendsAndNewKeysAndThenCloseNotify) {
  Client& client = establish();
  const std::string bytes = noise(2'000'000);
  int short_sends = 0;
  for (std::string_view rest = bytes; !rest.empty();) {
    rest.remove_prefix(offer(client, rest));
    short_sends += client.writable ? 0 : 1;
    poll_until([&] { return client.read() == SSL_ERROR_WANT_READ && client.writable; });
  }
  transport_->shutdown_output(*client.stream);
  EXPECT_GT(transport_->unacknowledged_bytes(*client.stream), 0U);
  poll_until([&] { return client.read() == SSL_ERROR_ZERO_RETURN; });
  poll_until([&] { return transport_->unacknowledged_bytes(*client.stream) == 0; });
  EXPECT_TRUE(client.received == bytes);
  EXPECT_GT(short_sends, 0);
}

TEST_F(TlsTransport, AStreamClosedWhileBlockedDeliversExactlyWhatWasTaken) {
  Client& client = establish();
  const std::string bytes = noise(2'000'000);
  const std::size_t taken = offer(client, bytes);
  ASSERT_LT(taken, bytes.size());
  transport_->close(*client.stream);
  poll_until([&] { return client.read() == SSL_ERROR_SSL; });
  EXPECT_EQ(client.received.size(), taken);
}

TEST_F(TlsTransport, WhatComesWhileTheWorkerIsBusyIsKeptAndOthersGoOn) {
  Client& other = establish();
  Client& client = shake_hands();
  std::promise<void> release;
  service_->offload([released = release.get_future().share()](const Credentials&) { released.wait(); });
  for (const char* const piece : {"one", "two"}) {
    client.send(piece);
    other.send(piece);
    poll_until([&] { return other.delivered.ends_with(piece); });
  }
  shutdown(client.socket.get(), SHUT_WR);
  transport_->poll(now_);
  EXPECT_EQ(client.delivered, "");
  release.set_value();
  poll_until([&] { return client.failed.has_value(); });
  EXPECT_EQ(client.delivered, "onetwo");
  EXPECT_FALSE(*client.failed);
}

TEST_F(TlsTransport, AStreamClosedWhileAtTheWorkerLeavesNoTraceOnTheNext) {
  for (int round = 0; round < 20; ++round) {
    Client& leaving = connect();
    SSL_connect(leaving.ssl.get());
    transport_->poll(now_);
    transport_->close(*leaving.stream);
    transport_->poll(now_);
    EXPECT_FALSE(establish().failed);
    EXPECT_FALSE(leaving.failed);
  }
}

TEST_F(TlsTransport, AHandshakeHasTenSecondsAndAnEstablishedStreamForEver) {
  Client& established = establish();
  Client& stalled = connect();
  transport_->poll(now_ += 9999ms);
  EXPECT_FALSE(stalled.failed);
  now_ += 1ms;
  expect_failure(stalled, Failure::kTimeout);
  EXPECT_FALSE(established.failed);
}

TEST_F(TlsTransport, TheOldestOfTooManyHandshakesMakesWay) {
  Client& oldest = connect();
  Client& second = connect();
  connect();
  EXPECT_FALSE(oldest.failed);
  establish();
  expect_failure(oldest, Failure::kCrowded);
  EXPECT_FALSE(second.failed);
}

TEST_F(TlsTransport, AHandshakeThatGoesOnBeyondItsBytesIsEnded) {
  Client& client = connect();
  client.send_raw({"\x16\x03\x01\x00\x06\x01\x02\x00\x00\x03\x03", 11});  // a ClientHello of 128 KiB begins
  for (int records = 0; records < 4; ++records) {
    client.send_raw(std::string("\x16\x03\x01\x40\x00", 5) + std::string(kRecordBytes, 'x'));
    transport_->poll(now_);
  }
  expect_failure(client, Failure::kTooLong);
}

TEST_F(TlsTransport, AClientThatLeavesInItsHandshakeIsCounted) {
  Client& client = connect();
  client.send_raw("\x16\x03");
  client.socket = {};
  expect_failure(client, Failure::kAbandoned);
}

TEST_F(TlsTransport, KeyUpdatesAreServedButNotAFloodOfThem) {
  Client& client = establish();
  const auto update_keys = [&](int times) {
    BIO* const gathered = BIO_new(BIO_s_mem());
    SSL_set0_wbio(client.ssl.get(), gathered);
    while (times-- > 0) {
      SSL_key_update(client.ssl.get(), SSL_KEY_UPDATE_REQUESTED);
      client.send("x");
    }
    char* bytes = nullptr;
    const std::size_t size = BIO_get_mem_data(gathered, &bytes);
    client.send_raw({bytes, size});
  };
  update_keys(3);
  poll_until([&] { return client.delivered == "xxx"; });
  offer(client, "answer");
  poll_until([&] { return client.read() == SSL_ERROR_NONE; });
  EXPECT_EQ(client.received, "answer");
  update_keys(100);
  expect_failure(client, Failure::kBadRecord);
}

}  // namespace
}  // namespace mx::dataplane::tls
