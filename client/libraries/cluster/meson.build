cluster_include = include_directories('include')

cluster_messages = custom_target(
  input: 'Cluster.proto',
  output: ['Cluster.pb.cc', 'Cluster.pb.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', 'Cluster.proto'],
)
curl_dep = dependency('libcurl')

# Two targets, so that a program that only reads the store, as mxcontrol does, links nothing of the routers.
cluster_store_lib = static_library(
  'mx_cluster_store',
  'checks.cc',
  'etcd_client.cc',
  'etcd_lease_store.cc',
  'membership.cc',
  'memory_lease_store.cc',
  'options.cc',
  'ownership.cc',
  'route_table.cc',
  include_directories: [cluster_include, client_include],
  dependencies: [wire_dep, curl_dep, json_dep, openssl_dep],
)

cluster_routing_lib = static_library(
  'mx_cluster_routing',
  'backlog.cc',
  'broker_channel.cc',
  'channel.cc',
  'command.cc',
  'command_intake.cc',
  'command_runner.cc',
  'forward_endpoint.cc',
  'node.cc',
  'partitioned_router.cc',
  'rival_watch.cc',
  'topic_check.cc',
  'topic_router.cc',
  'wire.cc',
  cluster_messages,
  include_directories: cluster_include,
  dependencies: multiplexer_dep,
  link_with: cluster_store_lib,
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: ['unity_size=20'],  # extract_all_objects() counts the generated header as a source
)

multiplexer_cluster_store_dep = declare_dependency(
  link_with: cluster_store_lib,
  include_directories: cluster_include,
  dependencies: [multiplexer_dep, curl_dep, openssl_dep],
)

multiplexer_cluster_dep = declare_dependency(
  link_with: cluster_routing_lib,
  dependencies: multiplexer_cluster_store_dep,
)

multiplexer_cluster_lib = static_library(
  'multiplexer-cluster',
  objects: [
    cluster_routing_lib.extract_all_objects(recursive: false),
    cluster_store_lib.extract_all_objects(recursive: false),
  ],
  install: true,
)
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
sdk_libraries += {
  'name': 'multiplexer-cluster',
  'description': 'Partition ownership with leases, for Multiplexer services',
  'archive': multiplexer_cluster_lib,
  'headers': meson.current_source_dir() / 'include',
  'public': [],
  'private': [curl_dep, openssl_dep],
}

programs += executable(
  'example-counter',
  'example/counter.cc',
  'example/journal.cc',
  dependencies: multiplexer_cluster_dep,
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
)
