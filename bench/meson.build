# No implicit include folder: this one's link.h would hide the system's.
generator_deps = [wire_dep, fmt_dep, openssl_dep, dependency('libcurl')]

generator_lib = static_library(
  'mxbench_generator',
  'connections.cc',
  'drivers/driver.cc',
  'drivers/mxd.cc',
  'drivers/nats.cc',
  'drivers/redis.cc',
  'drivers/relay.cc',
  'drivers/zenoh.cc',
  'drivers/zeromq.cc',
  'feed.cc',
  'feed_ledger.cc',
  'ledger.cc',
  'meter.cc',
  'mixed.cc',
  'round_trips.cc',
  'rules.cc',
  'socket_link.cc',
  'sockets.cc',
  'stream.cc',
  'tls_link.cc',
  'zenoh_link.cc',
  dependencies: generator_deps,
  implicit_include_directories: false,
  override_options: ['unity_size=24'],
)
generator_dep = declare_dependency(link_with: generator_lib, dependencies: generator_deps)

mxbench_sources = files(
  'libraries/mxd.cc',
  'libraries/mxd_polling.cc',
  'libraries/nats.cc',
  'quotes.cc',
  'relay.cc',
  'ring_relay.cc',
  'through_library.cc',
  'zeromq_proxy.cc',
)
mxbench_deps = [generator_dep, multiplexer_dep, mimalloc_dep, dependency('libnats'), dependency('libzmq')]
mxbench_args = []
if dpdk_dep.found()
  # A library, so that DPDK's -march stays out of the rest.
  mxbench_dpdk_lib = static_library(
    'mxbench_dpdk',
    'dpdk_link.cc',
    'memif_forwarder.cc',
    dependencies: [client_dpdk_dep, dpdk_transport_dep, dpdk_dep],
    implicit_include_directories: false,
  )
  mxbench_deps += declare_dependency(link_with: mxbench_dpdk_lib, dependencies: [client_dpdk_dep, dpdk_transport_dep])
  mxbench_args += '-DMXBENCH_DPDK'
endif

# Parsing flags and printing results is not worth the optimiser's time.
mxbench_main_lib = static_library(
  'mxbench_main',
  'main.cc',
  'report.cc',
  cpp_args: mxbench_args,
  dependencies: [wire_dep, fmt_dep, cli11_dep, json_dep],
  implicit_include_directories: false,
  override_options: ['optimization=0'],
)

programs += executable(
  'mxbench',
  mxbench_sources,
  # Last, so that the linker takes the optimised copy of each template.
  dependencies: [mxbench_deps, declare_dependency(link_with: mxbench_main_lib)],
  implicit_include_directories: false,
  install: true,
)
