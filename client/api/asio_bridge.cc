// Asio's endpoints, and the shared io_context.
#include "client/api/asio_bridge.h"

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <cstring>

#include "client/core/handles.h"

namespace multiplexer {

TcpEndpoint ConnectionWrapper::endpoint() const {
  TcpEndpoint endpoint;
  if (resolved_) std::memcpy(endpoint.data(), &state_->address, state_->address.size());
  return endpoint;
}

namespace detail {

core::HostAndPort target_of(const TcpEndpoint& endpoint) { return {endpoint.address().to_string(), endpoint.port()}; }

struct SharedService::Watch : std::enable_shared_from_this<Watch> {
  Watch(asio::io_context& service, int number, std::function<void()> action)
      : descriptor(service, number), on_ready(std::move(action)) {}

  void arm() {
    descriptor.async_wait(asio::posix::stream_descriptor::wait_read,
                          [weak = weak_from_this()](const std::error_code& error) {
                            const std::shared_ptr<Watch> watch = weak.lock();
                            if (error || watch == nullptr) return;
                            watch->arm();  // first, since a callback of the client's may wait in a call of its own
                            watch->on_ready();
                          });
  }

  asio::posix::stream_descriptor descriptor;
  std::function<void()> on_ready;
};

SharedService::SharedService(std::shared_ptr<asio::io_context> service, int descriptor, std::function<void()> on_ready)
    : service_(std::move(service)), watch_(std::make_shared<Watch>(*service_, descriptor, std::move(on_ready))) {
  watch_->arm();
}

SharedService::~SharedService() { watch_->descriptor.release(); }

void SharedService::run(bool block) {
  const std::shared_ptr<asio::io_context> service = service_;
  if (service->stopped()) service->restart();
  if (block) service->run_one();
  // Bounded, so that a handler that always posts another cannot keep a call from its deadline.
  constexpr int kMostHandlers = 64;
  for (int count = 0; count < kMostHandlers && service->poll_one() != 0;) ++count;
}

}  // namespace detail
}  // namespace multiplexer
