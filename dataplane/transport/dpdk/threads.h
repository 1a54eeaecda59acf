// What DPDK knows of our threads, and the capture that rules that out.
#pragma once

namespace mx::dataplane::dpdk {

// Gives the calling thread its own cache of packet buffers, and timers. It does nothing after allow_capture().
void register_thread();

// Lets dpdk-dumpcap attach, which DPDK refuses once a thread is registered. Main thread, just after the EAL has
// started. Throws std::runtime_error.
void allow_capture();

}  // namespace mx::dataplane::dpdk
