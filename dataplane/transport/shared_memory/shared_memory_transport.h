// Moves the streams of peers on this host to rings in shared memory, around any transport.
//
// A peer shows its stream's secret on a Unix socket, which `inner` has accepted as Listener::kLocal, and gets the rings
// there. That socket is the *bell* from then on: a byte on it wakes the other side. Each side then says in its ring
// after how many bytes of the stream it goes on there. The stream's end stays that of `inner`.
#pragma once

#include <memory>
#include <string>

#include "dataplane/transport/shared_memory/ring_allowance.h"
#include "dataplane/transport/transport.h"

namespace mx::dataplane {

// `socket_name` is the local listener's, as proto::unix_address() takes it.
std::unique_ptr<Transport> with_shared_memory(std::unique_ptr<Transport> inner, std::string socket_name,
                                              RingAllowance& allowance);

}  // namespace mx::dataplane
