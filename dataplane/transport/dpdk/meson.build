bpf_dep = dependency('libbpf', version: '>=1.0')
multiarch = run_command(cpp.cmd_array(), '-print-multiarch', check: true).stdout().strip()
xdp_filter = custom_target(
  input: 'xdp_filter.bpf.c',
  output: 'xdp_filter.bpf.o',
  depend_files: 'xdp_filter.h',
  # The maps are described by the debug information.
  command: [
    find_program('clang'), '-target', 'bpf', '-O2', '-g', '-fdebug-compilation-dir=.', '-Wall', '-Werror',
    '-idirafter', '/usr/include' / multiarch, '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
xdp_filter_header = custom_target(
  input: xdp_filter,
  output: 'xdp_filter_object.h',
  command: [python, files('embed.py'), '@INPUT@', 'kXdpFilterObject', '@OUTPUT@'],
)

# Apart from the rest, which mxbench links too.
xdp_lib = static_library(
  'mx_xdp',
  'xdp_interface.cc',
  xdp_filter_header,
  implicit_include_directories: false,
  dependencies: [bpf_dep, tcp_dep, wire_dep, fmt_dep],
)
xdp_dep = declare_dependency(link_with: xdp_lib, dependencies: bpf_dep)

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
  'threads.cc',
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
