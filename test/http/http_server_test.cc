// mx::HttpServer, through sockets on loopback.
#include "lib/http_server.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <list>
#include <optional>
#include <thread>

namespace mx {
namespace {

constexpr float kNoDeadline = -1;

asio::ip::tcp::endpoint loopback(std::uint16_t port = 0) { return {asio::ip::address_v4::loopback(), port}; }

class Visitor {
 public:
  explicit Visitor(const asio::ip::tcp::endpoint& endpoint)
      : socket_(::socket(endpoint.protocol().family(), SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 60};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    connected_ = ::connect(socket_, endpoint.data(), static_cast<socklen_t>(endpoint.size())) == 0;
  }
  explicit Visitor(const HttpServer& server) : Visitor(loopback(server.port())) {}
  ~Visitor() { ::close(socket_); }

  bool connected() const { return connected_; }
  void send(const std::string& bytes) const { ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  std::string read_to_end() const {
    std::string all;
    char bytes[65536];
    ssize_t count = 0;
    while ((count = ::recv(socket_, bytes, sizeof bytes, 0)) > 0) all.append(bytes, static_cast<std::size_t>(count));
    EXPECT_FALSE(count < 0 && errno == EAGAIN) << "the server never closed the connection";
    return all;
  }

  std::string ask(const std::string& request) const {
    send(request);
    return read_to_end();
  }
  std::string get(const std::string& path) const { return ask("GET " + path + " HTTP/1.1\r\nHost: h\r\n\r\n"); }

 private:
  int socket_;
  bool connected_;
};

int status_of(const std::string& answer) { return answer.size() < 12 ? 0 : std::stoi(answer.substr(9, 3)); }
std::string body_of(const std::string& answer) { return answer.substr(answer.find("\r\n\r\n") + 4); }

int echo_path(const std::string& path, std::string& body) {
  body = path;
  return path == "/missing" ? 404 : 200;
}

TEST(HttpServer, AnswersWithTheHandlersStatusAndBody) {
  const HttpServer server(loopback(), echo_path);
  EXPECT_EQ(Visitor(server).get("/a?b=1"),
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: 6\r\n\r\n/a?b=1");
  EXPECT_EQ(status_of(Visitor(server).get("/missing")), 404);
}

TEST(HttpServer, HeadAndOptionsHaveTheStatusOfGet) {
  const HttpServer server(loopback(), echo_path);
  EXPECT_EQ(Visitor(server).ask("HEAD /a HTTP/1.1\r\n\r\n") + "/a", Visitor(server).get("/a"));
  const std::string options = Visitor(server).ask("OPTIONS /missing HTTP/1.0\r\n\r\n");
  EXPECT_EQ(status_of(options), 404);
  EXPECT_NE(options.find("\r\nAllow: GET, HEAD, OPTIONS\r\n"), std::string::npos);
}

TEST(HttpServer, ServesIpv6) {
  const asio::ip::address address = asio::ip::address_v6::loopback();
  std::optional<HttpServer> server;
  try {
    server.emplace(asio::ip::tcp::endpoint(address, 0), echo_path);
  } catch (const std::system_error& error) {
    GTEST_SKIP() << "this host has no ::1: " << error.what();
  }
  EXPECT_EQ(body_of(Visitor({address, server->port()}).get("/six")), "/six");
}

TEST(HttpServer, TypedHandlerSetsTheContentType) {
  const HttpServer server(loopback(), [](const std::string& path, std::string& body, std::string& content_type) {
    body = content_type;
    content_type = path == "/split" ? "a\r\nX: y" : "application/json";
    return 200;
  });
  const std::string answer = Visitor(server).get("/");
  EXPECT_NE(answer.find("\r\nContent-Type: application/json\r\n"), std::string::npos);
  EXPECT_EQ(body_of(answer), "text/plain");
  EXPECT_EQ(status_of(Visitor(server).get("/split")), 500);
}

TEST(HttpServer, ThrowOrImpossibleStatusIs500) {
  const HttpServer server(loopback(), [](const std::string& path, std::string& body) {
    body = "body";
    return std::stoi(path.substr(1));
  });
  for (const char* path : {"/throws", "/99", "/600"}) EXPECT_EQ(status_of(Visitor(server).get(path)), 500) << path;
  EXPECT_EQ(status_of(Visitor(server).get("/599")), 599);
  EXPECT_EQ(body_of(Visitor(server).get("/204")), "");
}

TEST(HttpServer, RefusalsReachAClientThatSentMore) {
  const HttpServer server(loopback(), echo_path);
  const std::string more(100'000, 'x');
  const std::string answer = Visitor(server).ask("POST / HTTP/1.1\r\nContent-Length: 100000\r\n\r\n" + more);
  EXPECT_EQ(status_of(answer), 405);
  EXPECT_NE(answer.find("Allow: GET"), std::string::npos);
  EXPECT_EQ(status_of(Visitor(server).get("/" + more)), 431);
  EXPECT_EQ(status_of(Visitor(server).ask("hello\n" + more)), 400);
}

TEST(HttpServer, OneRequestForEachConnection) {
  const HttpServer server(loopback(), echo_path);
  EXPECT_EQ(body_of(Visitor(server).ask("GET /1 HTTP/1.1\r\n\r\nGET /2 HTTP/1.1\r\n\r\n")), "/1");
}

TEST(HttpServer, SlowWriterAndSlowReaderHoldUpNobody) {
  const std::string large(16 << 20, 'x');
  const HttpServer server(
      loopback(),
      [&](const std::string& path, std::string& body) {
        body = path == "/large" ? large : path;
        return 200;
      },
      kNoDeadline);
  const Visitor writer(server);
  const Visitor reader(server);
  writer.send("GET /slow HT");
  reader.send("GET /large HTTP/1.1\r\n\r\n");
  EXPECT_EQ(body_of(Visitor(server).get("/quick")), "/quick");
  EXPECT_EQ(body_of(writer.ask("TP/1.1\r\n\r\n")), "/slow");
  EXPECT_TRUE(body_of(reader.read_to_end()) == large);
}

TEST(HttpServer, SilentConnectionIsClosedAtTheTimeout) {
  const HttpServer server(loopback(), echo_path, std::chrono::milliseconds(50));
  EXPECT_EQ(Visitor(server).read_to_end(), "");
}

TEST(HttpServer, SeventeenthConnectionIsClosedUntilOneIsAnswered) {
  const HttpServer server(loopback(), echo_path, kNoDeadline);
  std::list<Visitor> silent;
  for (std::size_t count = 0; count < HttpServer::kMaxConnections; ++count) silent.emplace_back(server);
  EXPECT_EQ(Visitor(server).get("/"), "");
  EXPECT_EQ(status_of(silent.back().get("/")), 200);
  EXPECT_EQ(status_of(Visitor(server).get("/")), 200);
}

TEST(HttpServer, PortInUseThrows) {
  const HttpServer server(loopback(), echo_path);
  EXPECT_THROW(HttpServer(loopback(server.port()), echo_path), std::system_error);
}

TEST(HttpServer, StopWaitsForTheHandlerAndClosesEverything) {
  std::promise<void> entered;
  std::atomic<bool> finished = false;
  HttpServer server(
      loopback(),
      [&](const std::string&, std::string&) {
        entered.set_value();
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        finished = true;
        return 200;
      },
      kNoDeadline);
  const Visitor silent(server);
  const Visitor asking(server);
  asking.send("GET / HTTP/1.1\r\n\r\n");
  entered.get_future().wait();
  server.stop();
  EXPECT_TRUE(finished);
  EXPECT_EQ(silent.read_to_end(), "");
  EXPECT_FALSE(Visitor(server).connected());
  server.stop();
}

TEST(HttpServer, HandlerMayStopTheServer) {
  std::atomic<HttpServer*> self;
  HttpServer server(loopback(), [&](const std::string&, std::string&) {
    self.load()->stop();
    return 200;
  });
  self = &server;
  EXPECT_EQ(status_of(Visitor(server).get("/")), 200);
}

TEST(HttpServer, ForkedChildsDestructorLeavesTheParentServing) {
  auto server = std::make_unique<HttpServer>(loopback(), echo_path);
  ASSERT_EQ(status_of(Visitor(*server).get("/")), 200);
  const pid_t child = ::fork();
  if (child == 0) {
    server.reset();
    ::_exit(0);
  }
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(status_of(Visitor(*server).get("/")), 200);
}

}  // namespace
}  // namespace mx
