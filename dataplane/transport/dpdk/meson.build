dpdk_transport_lib = static_library(
  'mx_dpdk',
  'addressing.cc',
  'block_loans.cc',
  'bond.cc',
  'diagnosis.cc',
  'dpdk_transport.cc',
  'eal.cc',
  'flow_sorter.cc',
  'input_gatherer.cc',
  'packet_builder.cc',
  'plan.cc',
  'port.cc',
  'port_keeper.cc',
  'queue.cc',
  'queue_wakeup.cc',
  'stage_clock.cc',
  'steering.cc',
  implicit_include_directories: false,
  dependencies: [dpdk_dep, shard_dep, tcp_dep, wire_dep, fmt_dep],
  cpp_args: hot_path_arguments,
  override_options: ['unity_size=24'],
)

# The headers here include none of DPDK's, so users need neither its include path nor its -march.
dpdk_transport_dep = declare_dependency(
  link_with: dpdk_transport_lib,
  dependencies: [dpdk_dep.partial_dependency(link_args: true, links: true), shard_dep, tcp_dep, wire_dep, fmt_dep],
)
