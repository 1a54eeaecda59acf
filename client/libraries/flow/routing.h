// The two routings that streams and devices switch between. Any thread.
#pragma once

#include "multiplexer/Multiplexer.pb.h"

namespace multiplexer::flow {

// Whether the rules route to the peer. Addressed messages reach it either way.
inline Routing rule_routing(bool on) {
  Routing routing;
  routing.set_any(on);
  routing.set_all(on);
  return routing;
}

}  // namespace multiplexer::flow
