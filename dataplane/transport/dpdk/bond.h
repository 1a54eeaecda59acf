// Several ports as one, through DPDK's bonding driver. Main thread, unless stated.
#pragma once

#include <cstdint>
#include <vector>

namespace mx::dataplane::dpdk {

bool is_bond(std::uint16_t port);

// Has the bond take the ports that its --vdev names, and returns them. Until then it knows nothing of what they can do.
// Throws std::runtime_error with a text that says what to do.
std::vector<std::uint16_t> assemble_bond(std::uint16_t port);

// While no other thread uses the bond. The first stops the member, and the bond goes on with the others and the same
// MAC address. The second has the bond configure and start it. Each returns whether the bond agreed.
bool take_out_of_bond(std::uint16_t bond, std::uint16_t member);
bool put_into_bond(std::uint16_t bond, std::uint16_t member);

// Call it before the bond is closed. In DPDK 24.11, net_tap crashes when a bond lets go of it.
void close_taps_of_bond(const std::vector<std::uint16_t>& members);

}  // namespace mx::dataplane::dpdk
