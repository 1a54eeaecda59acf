// All that the SDK does with Asio, so that one unit parses it. The thread that owns the client.
#pragma once

#include <functional>
#include <memory>

#include "client/core/address.h"
#include "multiplexer/asio_types.h"

namespace multiplexer::detail {

core::HostAndPort target_of(const TcpEndpoint& endpoint);

// A client's place in an io_context that it shares.
class SharedService {
 public:
  // `on_ready` runs as one of the service's handlers whenever `descriptor`, which stays the caller's, is readable.
  SharedService(std::shared_ptr<asio::io_context> service, int descriptor, std::function<void()> on_ready);
  SharedService(const SharedService&) = delete;
  SharedService& operator=(const SharedService&) = delete;
  ~SharedService();

  // Runs the handlers that are ready; with `block`, waits for one. A handler may destroy this object.
  void run(bool block);

 private:
  struct Watch;

  std::shared_ptr<asio::io_context> service_;
  std::shared_ptr<Watch> watch_;
};

}  // namespace multiplexer::detail
