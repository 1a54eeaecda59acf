// Calls into each library on the SDK, and catches what one of them throws. It has the default constants.
#include <iostream>

#include "multiplexer/cluster/route_table.h"
#include "multiplexer/device/state.h"
#include "multiplexer/multiplexer.constants.h"
#include "multiplexer/stream/stream.h"
#include "multiplexer/testing/wait.h"

int main() try {
  using namespace multiplexer;
  std::cout << types::BACKEND_ERROR << ' ' << cluster::partition_of("key", 1) << ' '
            << (device::parse_transition("RUN") == device::Transition::RUN) << ' '
            << testing::eventually([] { return true; }) << ' ';
  static_cast<void>(stream::consume({}));
} catch (const std::invalid_argument&) {
  std::cout << "refused\n";
}
