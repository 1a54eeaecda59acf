// ZeroMQ has no broker, so this is the one that its guide builds: zmq_proxy(). Main thread, and libzmq's I/O thread.
#include <fmt/core.h>
#include <sys/socket.h>
#include <zmq.h>

#include <stdexcept>

#include "bench/servers.h"
#include "bench/sockets.h"

namespace mxbench {
namespace {

void check_zeromq(bool succeeded, std::string_view what) {
  if (!succeeded) {
    throw std::runtime_error(fmt::format("{}: {}", what, zmq_strerror(zmq_errno())));
  }
}

void* bind_zeromq(void* context, int type, const Address& address) {
  void* socket = zmq_socket(context, type);
  check_zeromq(socket != nullptr, "zmq_socket");
  const auto set = [socket](int option, int value) {
    check_zeromq(zmq_setsockopt(socket, option, &value, sizeof value) == 0, "zmq_setsockopt");
  };
  // No high-water marks: at one, a publisher drops. The generator's window bounds the queues instead.
  set(ZMQ_SNDHWM, 0);
  set(ZMQ_RCVHWM, 0);
  set(ZMQ_BACKLOG, SOMAXCONN);
  set(ZMQ_IPV6, address.host.find(':') == std::string::npos ? 0 : 1);
  const std::string endpoint = "tcp://" + to_string(address);
  check_zeromq(zmq_bind(socket, endpoint.c_str()) == 0, "cannot listen on " + endpoint);
  return socket;
}

}  // namespace

void serve_zeromq_proxy(ProxyKind kind, const Address& front, const Address& back) {
  int front_type = ZMQ_XSUB;
  int back_type = ZMQ_XPUB;
  if (kind == ProxyKind::kAny) {
    front_type = ZMQ_PULL;
    back_type = ZMQ_PUSH;
  } else if (kind == ProxyKind::kRoundTrip) {
    front_type = ZMQ_ROUTER;
    back_type = ZMQ_DEALER;
  }
  void* context = zmq_ctx_new();
  check_zeromq(context != nullptr, "zmq_ctx_new");
  // The front listens last, so whoever can connect to it can connect to both.
  void* back_socket = bind_zeromq(context, back_type, back);
  void* front_socket = bind_zeromq(context, front_type, front);
  zmq_proxy(front_socket, back_socket, nullptr);
  throw std::runtime_error(fmt::format("the proxy ended: {}", zmq_strerror(zmq_errno())));
}

}  // namespace mxbench
