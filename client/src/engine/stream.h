// A non-blocking TCP socket, plain or under TLS. Under the engine's lock.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "client/src/engine/address.h"
#include "client/src/engine/poller.h"

namespace multiplexer::detail {

struct Transfer {
  enum Status { kDone, kWantsRead, kWantsWrite, kEnded };

  Status status = kDone;
  std::size_t bytes = 0;
};

class Stream {
 public:
  // A read needs this much room, so that TLS never keeps back part of a record where epoll cannot see it.
  static constexpr std::size_t kLeastReadBytes = 16 * 1024;

  // Starts to connect. Throws std::system_error when that fails at once.
  Stream(Poller& poller, const SocketAddress& address, void* owner);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream();

  // To be called each time the socket is ready, until it is kDone or kEnded.
  virtual Transfer::Status establish();
  virtual Transfer read(std::span<char> room);
  // May take some bytes and also be kWantsWrite. The next call must begin with the bytes that it did not take.
  virtual Transfer write(std::span<iovec> pieces);
  virtual void end_output();

  // False when the kernel refuses.
  bool watch(std::uint32_t events);
  // Why it is kEnded.
  const std::string& error() const { return error_; }

 protected:
  Transfer fail(std::string why);

  int socket_;

 private:
  Poller& poller_;
  void* owner_;
  std::uint32_t watched_ = 0;
  std::string error_;
};

class TlsContext {
 public:
  // Throws std::invalid_argument for a file that cannot be used.
  explicit TlsContext(const TlsOptions& options);
  ~TlsContext();

  std::unique_ptr<Stream> connect(Poller& poller, const SocketAddress& address, const std::string& host,
                                  void* owner) const;

 private:
  struct Library;

  std::unique_ptr<Library> library_;
  std::string server_name_;
};

}  // namespace multiplexer::detail
