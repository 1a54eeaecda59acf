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
    transport_ = wrap(std::move(inner), *service_, pool_);
    transport_->start(*this);
  }
  ~TlsTransport() override {
    service_.reset();
    transport_.reset();
    EXPECT_EQ(used_bytes(), 0);
  }

  std::int64_t used_bytes() const { return memory_.used_bytes() + pool_.balance_bytes(); }

  // The records that `act` makes the client write, which are not sent.
  template <typename Act>
  static std::string records_of(Client& client, Act act) {
    BIO* const gathered = BIO_new(BIO_s_mem());
    SSL_set0_wbio(client.ssl.get(), gathered);
    act();
    char* bytes = nullptr;
    const std::size_t size = BIO_get_mem_data(gathered, &bytes);
    return {bytes, size};
  }

  void pass(Duration time) {
    for (const Instant end = now_ + time; now_ < end;) transport_->poll(now_ = std::min(now_ + 50ms, end));
  }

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
    Send send{.stream = *client.stream, .parts = parts, .bytes = bytes.size()};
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

  Budget memory_{64 << 20};
  BlockPool pool_;
  const Credentials client_context_{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
  int reads_ = 0;
  std::optional<Service> service_{std::in_place, make_credentials(),
                                  Limits{.handshakes_per_shard = 3, .records_per_key = 5}, memory_};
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
  void on_data(StreamId stream, std::string_view bytes) override {
    client_of(stream).delivered += bytes;
    ++reads_;
  }
  void on_end(StreamId stream, bool failed) override { EXPECT_FALSE(std::exchange(client_of(stream).failed, failed)); }
  void on_writable(StreamId stream) override { client_of(stream).writable = true; }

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
  pass(9999ms);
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
    client.send_raw(records_of(client, [&] {
      while (times-- > 0) {
        SSL_key_update(client.ssl.get(), SSL_KEY_UPDATE_REQUESTED);
        client.send("x");
      }
    }));
  };
  update_keys(3);
  poll_until([&] { return client.delivered == "xxx"; });
  offer(client, "answer");
  poll_until([&] { return client.read() == SSL_ERROR_NONE; });
  EXPECT_EQ(client.received, "answer");
  update_keys(100);
  expect_failure(client, Failure::kBadRecord);
}

TEST_F(TlsTransport, OurOwnPauseDoesNotCountAgainstAHandshake) {
  Client& client = connect();
  transport_->poll(now_ += 1h);
  poll_until([&] { return SSL_connect(client.ssl.get()) == 1 || client.failed; });
  client.send("hello");
  poll_until([&] { return client.delivered == "hello" || client.failed; });
  EXPECT_FALSE(client.failed);
}

TEST_F(TlsTransport, EachSuiteCarriesPaddedAndShortRecordsBothWays) {
  SSL_CTX_set_block_padding(client_context_.get(), 256);
  for (const char* suite : {"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"}) {
    for (const int length : {TLSEXT_max_fragment_length_DISABLED, TLSEXT_max_fragment_length_512}) {
      SSL_CTX_set_ciphersuites(client_context_.get(), suite);
      SSL_CTX_set_tlsext_max_fragment_length(client_context_.get(), length);
      Client& client = establish();
      EXPECT_STREQ(SSL_get_cipher_name(client.ssl.get()), suite);
      const std::string bytes = noise(20'000) + std::string(100, '\0');
      client.send(bytes);
      poll_until([&] { return client.delivered == bytes; });
      for (std::string_view rest = bytes; client.received != bytes; transport_->poll(now_)) {
        if (!rest.empty()) rest.remove_prefix(offer(client, rest));
        ASSERT_NE(client.read(), SSL_ERROR_SSL);
      }
      SSL_shutdown(client.ssl.get());
      poll_until([&] { return client.failed == false; });
    }
  }
}

TEST_F(TlsTransport, RecordsMayBeCutAnywhere) {
  Client& client = establish();
  const std::string bytes = noise(600);
  const std::string records = records_of(client, [&] {
    client.send(bytes);
    SSL_key_update(client.ssl.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
    client.send("!");
  });
  transport_->limit_reads(1);
  client.send_raw(records);
  poll_until([&] { return client.delivered == bytes + "!"; });
  EXPECT_EQ(transport_->held_memory(*client.stream).input_bytes, 0U);
}

TEST_F(TlsTransport, TheRecordsOfOneReadAreDeliveredTogether) {
  Client& client = establish();
  client.send_raw(records_of(client, [&] {
    for (int count = 0; count < 100; ++count) client.send("x");
  }));
  reads_ = 0;
  poll_until([&] { return client.delivered.size() == 100; });
  EXPECT_EQ(reads_, 1);
}

TEST_F(TlsTransport, NothingOfAChangedRepeatedOrSkippedRecordIsDelivered) {
  constexpr std::size_t kSize = 5 + 3 + 1 + 16;
  for (std::size_t damage = 0; damage < kSize + 2; ++damage) {
    Client& client = establish();
    std::string records = records_of(client, [&] {
      for (const char* word : {"one", "two", "six"}) client.send(word);
    });
    ASSERT_EQ(records.size(), 3 * kSize);
    if (damage < kSize) records[kSize + damage] ^= 1;
    if (damage == kSize) records.insert(0, records, 0, kSize);
    if (damage == kSize + 1) records.erase(kSize, kSize);
    client.send_raw(records + std::string(300, '\0'));  // enough for a changed length
    poll_until([&] { return client.failed.has_value(); });
    EXPECT_TRUE(*client.failed) << damage;
    EXPECT_EQ(client.delivered, "one") << damage;
  }
}

TEST_F(TlsTransport, ARecordThatIsTooLongIsRefusedByItsHeader) {
  Client& client = establish();
  client.send_raw("\x17\x03\x03\x41\x01");
  expect_failure(client, Failure::kBadRecord);
}

TEST_F(TlsTransport, HandshakesHalfRecordsAndCiphertextAreChargedToTheirStreams) {
  Client& shaking = connect();
  shaking.send_raw("\x16\x03");
  poll_until([&] { return transport_->held_memory(*shaking.stream).input_bytes >= Handshake::kMemoryBytes; });
  Client& halfway = establish();
  EXPECT_EQ(transport_->held_memory(*halfway.stream).input_bytes, 0U);
  halfway.send_raw(records_of(halfway, [&] { halfway.send(noise(16'000)); }).substr(0, 15'000));
  poll_until([&] { return transport_->held_memory(*halfway.stream).input_bytes > 15'000; });
  Client& blocked = establish();
  offer(blocked, noise(2'000'000));
  EXPECT_GT(transport_->held_memory(*blocked.stream).other_bytes, 48'000U);

  std::int64_t sum = 0;
  for (const Client* client : {&shaking, &halfway, &blocked})
    sum += transport_->held_memory(*client->stream).total_bytes();
  EXPECT_EQ(used_bytes(), sum);
  for (const Client* client : {&shaking, &halfway, &blocked}) transport_->close(*client->stream);
  transport_->poll(now_);
  EXPECT_EQ(used_bytes(), 0);
}

TEST_F(TlsTransport, ACrowdOfHalfRecordsDoesNotRunPastTheBound) {
  std::vector<Client*> crowd(20);
  for (Client*& client : crowd) client = &establish();
  std::shared_ptr<void> taken = memory_.borrow(memory_.limit_bytes() - memory_.used_bytes() - 40'000);
  std::vector<std::string> records;
  for (Client* client : crowd) {
    records.push_back(records_of(*client, [&] { client->send(std::string(16'000, 'x')); }));
    client->send_raw(records.back().substr(0, 15'000));
  }
  transport_->poll(now_);
  EXPECT_LT(used_bytes(), memory_.limit_bytes() + 30'000);
  taken.reset();
  for (std::size_t index = 0; index < crowd.size(); ++index) {
    crowd[index]->send_raw(records[index].substr(15'000));
    poll_until([&] { return crowd[index]->delivered.size() == 16'000; });
  }
}

}  // namespace
}  // namespace mx::dataplane::tls
