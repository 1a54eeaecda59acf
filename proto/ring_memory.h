// The sealed file that holds a pair of rings, its mapping, and the Unix socket that it is passed over. Any thread.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <memory>
#include <optional>

#include "proto/descriptor.h"
#include "proto/ring.h"

namespace mx::proto {

struct UnmapRings {
  void operator()(SharedRings* rings) const;
};
using MappedRings = std::unique_ptr<SharedRings, UnmapRings>;

// A file that has no name and can neither shrink nor grow. Empty on failure.
Descriptor make_ring_file();
// Null on failure, or for any other kind of file. A forked child does not get the mapping.
MappedRings map_rings(int file);

struct UnixAddress {
  sockaddr_un storage;
  socklen_t size;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// `name` is a path, or begins with a zero byte for the abstract namespace. Nothing when it is empty or too long.
std::optional<UnixAddress> unix_address(std::string_view name);

// One packet with one descriptor. Neither waits.
bool send_with_descriptor(int socket, std::string_view bytes, int descriptor);
// Returns as recv() does. `descriptor` stays empty if none came.
ssize_t receive_with_descriptor(int socket, std::span<char> bytes, Descriptor& descriptor);

}  // namespace mx::proto
