// A fixture that is the shard of io_uring or epoll sources on loopback, and their peers.
#pragma once

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <functional>
#include <map>

#include "dataplane/transport/epoll/epoll_transport.h"
#include "dataplane/transport/kernel/sockets.h"
#include "dataplane/transport/uring/uring_transport.h"

namespace mx::dataplane::testing {

using namespace std::chrono_literals;

inline std::string numbered(std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += std::to_string(text.size()) + ' ';
  return text.substr(0, bytes);
}

class Loopback : public ::testing::TestWithParam<std::string>, public StreamEvents {
 protected:
  struct Seen {
    std::optional<Listener> opened;
    std::string data;
    std::size_t largest_read_bytes = 0;
    int read_in_poll = -1;
    std::optional<bool> failed;  // once it has ended
  };

  void SetUp() override {
    try {
      if (GetParam() == "io_uring") make_uring_transport(pool);
    } catch (const std::system_error& error) {
      GTEST_SKIP() << "io_uring is not available: " << error.what();
    }
  }

  // It listens on the next of `addresses`.
  std::unique_ptr<Source> make_source(const std::string& kind = GetParam()) {
    SocketTransport::Listeners listeners{listen_on("127.0.0.1", 0)};
    addresses.push_back(local_address(listeners[0].get()));
    std::unique_ptr<SocketTransport> source =
        kind == "io_uring" ? make_uring_transport(pool, {8 << 20, 8 << 20}) : make_epoll_transport();
    source->accept_for(std::move(listeners), {source.get()});
    return source;
  }

  template <typename Kind>
  Kind& start(std::unique_ptr<Kind> made) {
    Kind& started = *made;
    transport = std::move(made);
    transport->start(*this);
    return started;
  }

  bool poll() {
    ++polls_;
    return transport->poll(std::chrono::steady_clock::now());
  }

  // With a long `sleep`, a missed wake-up is a timeout.
  void poll_until(const std::function<bool()>& condition, Duration sleep = 1ms) {
    const Instant deadline = std::chrono::steady_clock::now() + 60s;
    while (!condition()) {
      if (!poll() && !condition()) transport->wait(sleep);
      if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("timed out");
    }
  }

  struct Peer {
    // Both take what the socket allows now.
    void write(std::string_view& bytes) const {
      bytes.remove_prefix(std::max<ssize_t>(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), 0));
    }
    const std::string& read() {
      char bytes[65536];
      return received.append(bytes, std::max<ssize_t>(recv(socket.get(), bytes, sizeof bytes, 0), 0));
    }

    Descriptor socket;
    StreamId stream = 0;
    std::string received;
  };

  Peer join(std::size_t source = 0) {
    last_opened_.reset();
    Descriptor socket = connect_to(addresses.at(source));
    poll_until([&] { return last_opened_.has_value(); });
    return {std::move(socket), *last_opened_};
  }

  void on_open(StreamId stream, const proto::SocketAddress& /*remote*/, Listener listener) override {
    seen[stream] = {.opened = listener};
    last_opened_ = stream;
  }
  std::span<char> input_space(StreamId /*stream*/) override { return space_; }
  void on_data(StreamId stream, std::string_view bytes) override {
    Seen& own = seen[stream];
    EXPECT_NE(std::exchange(own.read_in_poll, polls_), polls_) << "input came twice in one poll";
    EXPECT_FALSE(own.failed);
    own.data += bytes;
    own.largest_read_bytes = std::max(own.largest_read_bytes, bytes.size());
    after_data();
  }
  void on_end(StreamId stream, bool failed) override { EXPECT_FALSE(std::exchange(seen[stream].failed, failed)); }
  void on_writable(StreamId /*stream*/) override {}

  BlockPool pool;
  std::unique_ptr<Transport> transport;
  std::vector<proto::SocketAddress> addresses;
  std::map<StreamId, Seen> seen;
  std::function<void()> after_data = [] {};

 private:
  std::vector<char> space_ = std::vector<char>(2 * kReadBudgetBytes);
  int polls_ = 0;
  std::optional<StreamId> last_opened_;
};

}  // namespace mx::dataplane::testing
