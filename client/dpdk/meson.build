client_dpdk_include = include_directories('include')
client_dpdk_externals = [dpdk_dep, fmt_dep, xxhash_dep, deflate_dep] + tcp_deps

# Static only, and whole: it brings the parts of the broker that it runs.
client_dpdk_lib = static_library(
  'multiplexer-dpdk',
  'port.cc',
  'stack.cc',
  objects: [
    dpdk_transport_lib.extract_all_objects(recursive: false),
    tcp_lib.extract_all_objects(recursive: false),
    memory_lib.extract_all_objects(recursive: false),
    wire_lib.extract_all_objects(recursive: false),
  ],
  include_directories: client_dpdk_include,
  dependencies: [multiplexer_dep.partial_dependency(compile_args: true, includes: true, sources: true), tcp_deps],
  cpp_args: ['-DMULTIPLEXER_LEAN_HEADERS'] + hot_path_arguments,
  install: true,
)
client_dpdk_dep = declare_dependency(
  link_with: client_dpdk_lib,
  include_directories: client_dpdk_include,
  dependencies: [multiplexer_dep, dpdk_dep.partial_dependency(link_args: true, links: true), fmt_dep, tcp_deps],
)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
sdk_libraries += {
  'name': 'multiplexer-dpdk',
  'description': 'Clients of the Multiplexer SDK that bypass the kernel',
  'archive': client_dpdk_lib,
  'public': client_dpdk_externals,
  'private': [],
}
