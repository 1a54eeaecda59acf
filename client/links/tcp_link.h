// A link over a non-blocking TCP socket. For the thread that is in the core.
#pragma once

#include "client/core/link.h"
#include "client/links/poller.h"

namespace multiplexer::links {

class TcpLink : public core::Link {
 public:
  // Starts to connect. Throws std::system_error when that fails at once.
  TcpLink(Poller& poller, const core::SocketAddress& address, core::LinkId id);
  ~TcpLink() override;

  core::Transfer::Status establish() override;
  core::Transfer read(std::span<char> room) override;
  core::Transfer write(std::span<iovec> pieces) override;
  void end_output() override;
  std::size_t unacknowledged_bytes() override;
  void abort() final;

 protected:
  int socket_;

 private:
  void start(const core::SocketAddress& address, core::LinkId id);

  Poller& poller_;
  bool output_ended_ = false;
};

}  // namespace multiplexer::links
