// Several ports as one, through DPDK's bonding driver. Main thread, unless stated.
#pragma once

#include <cstdint>
#include <vector>

namespace mx::dataplane::dpdk {

bool is_bond(std::uint16_t port);

// Has the bond take the ports that its --vdev names, and returns them. Until then it knows nothing of what they can do.
// Throws std::runtime_error with a text that says what to do.
std::vector<std::uint16_t> assemble_bond(std::uint16_t port);

// Any thread. A bit for each member whose link is up, in their order.
std::uint64_t links_of(const std::vector<std::uint16_t>& members);

// Call it before the bond is closed. In DPDK 24.11, net_tap crashes when a bond lets go of it.
void close_taps_of_bond(const std::vector<std::uint16_t>& members);

}  // namespace mx::dataplane::dpdk
