// The HTTP server's sockets and its poll loop, which runs on the server's own thread.
#include "lib/http_server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "client/libraries/http/response.h"
#include "lib/thread.h"
#include "proto/descriptor.h"

namespace mx {
namespace {

static_assert(HttpServer::kMaxHeadBytes == http::kMaxHeadBytes);

using Clock = std::chrono::steady_clock;

// Without descriptors the listener stays readable, and polling it would spin.
constexpr std::chrono::milliseconds kAcceptPause{100};

bool would_block() { return errno == EAGAIN || errno == EINTR; }

// One connection: it reads a head, writes the answer, then reads until the client closes. Closing with input unread
// would reset the connection, and could destroy the answer.
class Exchange {
 public:
  Exchange(Descriptor socket, Clock::time_point deadline) : socket_(std::move(socket)), deadline_(deadline) {}

  pollfd interest() const { return {socket_.get(), static_cast<short>(writing() ? POLLOUT : POLLIN), 0}; }
  Clock::time_point deadline() const { return deadline_; }
  bool answered() const { return !answer_.empty() && !writing(); }

  // False when the connection is over.
  bool advance(const HttpTypedHandler& handler) {
    if (writing()) return write();
    char bytes[http::kMaxHeadBytes];
    const ssize_t count = ::recv(socket_.get(), bytes, sizeof bytes, 0);
    if (count <= 0) return count < 0 && would_block();
    if (answered()) return true;
    request_.append(bytes, static_cast<std::size_t>(count));
    const http::RequestHead head = http::parse_request_head(request_);
    if (head.kind == http::RequestHead::Kind::kIncomplete) return true;
    answer_ = http::respond(head, handler);
    return write();
  }

 private:
  bool writing() const { return written_bytes_ < answer_.size(); }

  bool write() {
    const ssize_t count =
        ::send(socket_.get(), answer_.data() + written_bytes_, answer_.size() - written_bytes_, MSG_NOSIGNAL);
    if (count < 0) return would_block();
    written_bytes_ += static_cast<std::size_t>(count);
    if (!writing()) ::shutdown(socket_.get(), SHUT_WR);
    return true;
  }

  Descriptor socket_;
  Clock::time_point deadline_;
  std::string request_;
  std::string answer_;
  std::size_t written_bytes_ = 0;
};

Clock::duration to_duration(float seconds) {
  constexpr float kForever = 1e9;
  const float bounded = seconds < 0 ? kForever : seconds > 0 ? std::min(seconds, kForever) : 0;  // NaN is 0
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<float>(bounded));
}

}  // namespace

class HttpServer::Service {
 public:
  Service(asio::ip::tcp::endpoint endpoint, HttpTypedHandler handler, float timeout, std::size_t max_connections)
      : handler_(std::move(handler)),
        timeout_(to_duration(timeout)),
        max_connections_(max_connections),
        wake_(::eventfd(0, EFD_CLOEXEC)),
        listener_(::socket(endpoint.protocol().family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    auto size = static_cast<socklen_t>(endpoint.size());
    if (wake_.get() < 0 || listener_.get() < 0 ||
        ::setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        ::bind(listener_.get(), endpoint.data(), size) != 0 || ::listen(listener_.get(), SOMAXCONN) != 0 ||
        ::getsockname(listener_.get(), endpoint.data(), &size) != 0) {
      const std::error_code cause(errno, std::system_category());
      throw std::system_error(
          cause, "cannot serve HTTP on " + endpoint.address().to_string() + " port " + std::to_string(endpoint.port()));
    }
    port_ = endpoint.port();
    thread_ = mx::start_thread("mx-http", [this] { run(); });
  }

  std::uint16_t port() const { return port_; }

  // A forked child has neither the thread nor the right to wake the parent's.
  bool inherited() const { return ::getpid() != process_; }

  void stop() {
    if (inherited()) return;
    stopping_ = true;
    ::eventfd_write(wake_.get(), 1);
    if (serving_thread_ == std::this_thread::get_id()) return;
    const std::lock_guard lock(join_mutex_);
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    serving_thread_ = std::this_thread::get_id();
    leave_signals_to_the_program();
    while (!stopping_) turn();
    exchanges_.clear();
    listener_ = Descriptor();
    serving_thread_ = std::thread::id();  // a later thread may get the same id
  }

  static void leave_signals_to_the_program() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }

  void turn() {
    const std::vector<pollfd> events = wait();
    auto exchange = exchanges_.begin();
    for (auto event = events.begin() + 2; event != events.end() && !stopping_; ++event) {
      const bool open = (event->revents == 0 || exchange->advance(handler_)) && Clock::now() < exchange->deadline();
      exchange = open ? std::next(exchange) : exchanges_.erase(exchange);
    }
    if (events[1].revents != 0 && !stopping_) accept();
  }

  // The wake-up, the listener, then each exchange in order.
  std::vector<pollfd> wait() const {
    const Clock::time_point now = Clock::now();
    const bool accepting = now >= accept_again_;
    Clock::time_point until = accepting ? now + std::chrono::hours(1) : accept_again_;
    std::vector<pollfd> events{{wake_.get(), POLLIN, 0}, {accepting ? listener_.get() : -1, POLLIN, 0}};
    for (const Exchange& exchange : exchanges_) {
      events.push_back(exchange.interest());
      until = std::min(until, exchange.deadline());
    }
    const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(std::max(until, now) - now);
    ::poll(events.data(), events.size(), static_cast<int>(timeout.count()));
    return events;
  }

  // One for each turn, so that connections that have ended make room first.
  void accept() {
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (!would_block() && errno != ECONNABORTED) accept_again_ = Clock::now() + kAcceptPause;
      return;
    }
    if (exchanges_.size() >= max_connections_) {
      const auto done = std::find_if(exchanges_.begin(), exchanges_.end(), std::mem_fn(&Exchange::answered));
      if (done == exchanges_.end()) return;
      exchanges_.erase(done);
    }
    exchanges_.emplace_back(std::move(socket), Clock::now() + timeout_);
  }

  const HttpTypedHandler handler_;
  const Clock::duration timeout_;
  const std::size_t max_connections_;
  const pid_t process_ = ::getpid();
  const Descriptor wake_;
  std::uint16_t port_ = 0;

  // The server's thread.
  Descriptor listener_;
  std::list<Exchange> exchanges_;
  Clock::time_point accept_again_;
  std::atomic<std::thread::id> serving_thread_;

  // Whoever stops it.
  std::atomic<bool> stopping_ = false;
  std::mutex join_mutex_;
  std::thread thread_;
};

HttpServer::HttpServer(const asio::ip::tcp::endpoint& endpoint, HttpHandler handler, float timeout,
                       std::size_t max_connections)
    : HttpServer(
          endpoint,
          [handler = std::move(handler)](const std::string& path, std::string& body, std::string& /*content_type*/) {
            return handler(path, body);
          },
          timeout, max_connections) {}

HttpServer::HttpServer(const asio::ip::tcp::endpoint& endpoint, HttpTypedHandler handler, float timeout,
                       std::size_t max_connections)
    : service_(std::make_unique<Service>(endpoint, std::move(handler), timeout, max_connections)),
      port_(service_->port()) {}

HttpServer::~HttpServer() {
  stop();
  // The parent's thread may have been changing it at the fork, so a child leaves it as it is.
  if (service_->inherited()) static_cast<void>(service_.release());
}

void HttpServer::stop() { service_->stop(); }

}  // namespace mx
