log_dependencies = [wire_dep, fmt_dep, dependency('absl_strings')]
log_lib = static_library(
  'mx_log',
  'log/levels.cc',
  'log/log.cc',
  'log/open_output.cc',
  'log/writer.cc',
  dependencies: log_dependencies,
)
log_dep = declare_dependency(link_with: log_lib, dependencies: log_dependencies)

# The control logic, which the simulation runs too.
controller_dependencies = [shard_dep, log_dep, openssl_dep, dependency('absl_node_hash_map')]
controller_lib = static_library(
  'mx_controller',
  'core/access.cc',
  'core/admission.cc',
  'core/controller.cc',
  'core/dispatcher.cc',
  'core/drop_log.cc',
  'core/hold_log.cc',
  'core/limits.cc',
  'core/memory_limit.cc',
  'core/peer_label.cc',
  'core/peers_file.cc',
  'core/rules_diff.cc',
  'core/rules_keeper.cc',
  'core/stop_sequence.cc',
  'core/subscription.cc',
  'recording/feed.cc',
  'recording/file_keeper.cc',
  'recording/file_sink.cc',
  'recording/recorder.cc',
  'recording/recording_file.cc',
  'recording/records.cc',
  'recording/tap.cc',
  'monitor/metrics.cc',
  'process/host.cc',
  'process/values.cc',
  dependencies: controller_dependencies,
)
controller_dep = declare_dependency(link_with: controller_lib, dependencies: controller_dependencies)

mxd_sources = files(
  'kernel_backend.cc',
  'monitor/monitor.cc',
  'process/broker.cc',
  'process/config_file.cc',
  'process/event_loop.cc',
  'process/main.cc',
  'process/memory_log.cc',
  'process/network.cc',
  'process/options.cc',
  'shared_memory.cc',
  'tls/certificates.cc',
  'tls/tls_keeper.cc',
)
mxd_dependencies = [controller_dep, kernel_transport_dep, http_server_dep, cli11_dep, dependency('libsystemd'), mimalloc_dep]
mxd_dependencies += tls_transport_dep
if dpdk_dep.found()
  dpdk_backend_lib = static_library('mx_dpdk_backend', 'dpdk_backend.cc', dependencies: dpdk_transport_dep)
  mxd_dependencies += declare_dependency(
    link_with: dpdk_backend_lib,
    dependencies: [dpdk_transport_dep, xdp_dep],
    compile_args: '-DMX_HAVE_DPDK',
  )
endif

mxd = executable('mxd', mxd_sources, dependencies: mxd_dependencies, install: true)
programs += mxd
