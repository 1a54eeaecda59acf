// mxd's command line and configuration file. Main thread.
#pragma once

#include <variant>

#include "control/backend.h"
#include "control/core/policy.h"
#include "control/log/log.h"
#include "control/tls/certificates.h"
#include "dataplane/shard/shared_state.h"

namespace mx::control {

struct Options {
  bool only_check = false;
  log::Flags log;
  Policy policy;
  dataplane::Settings settings;
  std::vector<unsigned> cpus;

  ListenOptions listen;
  KernelTransport kernel_transport = KernelTransport::kAuto;
  std::optional<DpdkOptions> dpdk;
  std::optional<HostAndPort> kernel_address;
  bool no_shared_memory = false;
  std::string shared_memory_socket;  // empty for one in the abstract namespace
  std::string port_file;
  TlsFiles tls_files;  // with `listen.tls`
  std::string tls_port_file;

  std::optional<HostAndPort> monitor_address;
  std::string monitor_port_file;
  std::uint64_t memory_log_every = 0;  // messages
};

// Returns the exit status instead when it has printed the help, the version or what is wrong.
std::variant<Options, int> parse_options(int count, const char* const* arguments);

}  // namespace mx::control
