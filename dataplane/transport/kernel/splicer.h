// Reads a socket's bytes while leaving them in it, so that they can then pass to other sockets by reference. A send
// from our own memory costs the kernel fresh pages and a copy, which is most of what a stream costs. Shard thread.
#pragma once

#include <memory>
#include <string_view>

#include "dataplane/transport/transport.h"
#include "proto/descriptor.h"

namespace mx::dataplane {

class Splicer {
 public:
  // Like recv(2), with what it read at data(). Call finish() before reading that socket again or closing it.
  ssize_t read(int socket, std::size_t max_bytes, bool leaves_in_socket);
  const char* data() const { return buffer_.get(); }
  bool is_reading(int socket) const { return socket == source_; }

  // Readies a part of what was left in the socket, behind any earlier part. False when that cannot be done.
  bool stage(std::string_view part);
  // Writes the staged part as far as the socket takes it. Returns how far that was.
  std::size_t pass_to(int socket);

  // Takes the rest out of the socket.
  void finish();

 private:
  // A frame that a read cuts in two is copied, so reads are large. This much still fits the L2 cache.
  static constexpr std::size_t kReadBytes = 4 * kReadBudgetBytes;

  struct Pipe {
    bool open();
    Descriptor exit;
    Descriptor entry;
    std::size_t bytes = 0;
  };

  bool skip_to(const char* position);
  void empty(Pipe& pipe);

  const std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kReadBytes);
  int source_ = -1;
  std::string_view in_socket_;
  std::string_view staged_;
  // Opened at first use. A pipe can be emptied only once, so each recipient gets a duplicate of the stage.
  Pipe stage_;
  Pipe duplicate_;
  Descriptor bin_;
};

}  // namespace mx::dataplane
