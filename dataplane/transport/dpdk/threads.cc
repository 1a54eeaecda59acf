#include "dataplane/transport/dpdk/threads.h"

#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_pdump.h>

#include <stdexcept>
#include <string>

namespace mx::dataplane::dpdk {
namespace {

bool allows_capture = false;  // set before any other thread starts

}  // namespace

// It fails once DPDK's thread numbers run out. Such a thread takes its buffers straight from the pool.
void register_thread() {
  if (!allows_capture) rte_thread_register();
}

void allow_capture() {
  if (rte_pdump_init() != 0) throw std::runtime_error(std::string("--dpdk-capture: ") + rte_strerror(rte_errno));
  allows_capture = true;
}

}  // namespace mx::dataplane::dpdk
