// Checks the addresses that an operator gives the stack. Main thread.
#pragma once

#include <string>

#include "dataplane/tcp/types.h"

namespace mx::dataplane::dpdk {

// Both throw std::runtime_error. `flag` names the value in the message.
tcp::Ipv4Address parse_host_address(const std::string& text, const std::string& flag);

// A stack's settings with the addresses filled in, and a fresh secret. `gateway` is empty for none.
tcp::Config make_stack_config(const std::string& address, const std::string& flag, unsigned prefix_length,
                              const std::string& gateway);

}  // namespace mx::dataplane::dpdk
