// Kernel TCP sockets, as the generator and the relay open them. Any thread.
#pragma once

#include <string>

#include "bench/link.h"
#include "proto/descriptor.h"

namespace mxbench {

using mx::Descriptor;

[[noreturn]] void throw_errno(const std::string& what);

std::string to_string(const Address& address);

// Both return a blocking socket with TCP_NODELAY, which accepted sockets inherit.
Descriptor connect_to(const Address& address);
Descriptor listen_on(const Address& address);

}  // namespace mxbench
