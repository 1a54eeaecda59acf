// Kernel TCP sockets, as the generator and the relay open them. Any thread.
#pragma once

#include <string>
#include <utility>

#include "bench/link.h"

namespace mxbench {

// Owns a file descriptor.
class Descriptor {
 public:
  // Takes a system call's result; throws with `what` and errno when that is negative.
  Descriptor(int result, const char* what);
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

[[noreturn]] void throw_errno(const std::string& what);

std::string to_string(const Address& address);

// Both return a blocking socket with TCP_NODELAY, which accepted sockets inherit.
Descriptor connect_to(const Address& address);
Descriptor listen_on(const Address& address);

}  // namespace mxbench
