client_include = include_directories('include')

client_lib = static_library(
  'mx_client',
  'core/address.cc',
  'core/backlog.cc',
  'core/batcher.cc',
  'core/brokers.cc',
  'core/confirmer.cc',
  'core/conflater.cc',
  'core/connection.cc',
  'core/core.cc',
  'core/draft.cc',
  'core/flow.cc',
  'core/followed_names.cc',
  'core/fork.cc',
  'core/gaps.cc',
  'core/handles.cc',
  'core/inbox.cc',
  'core/ledger.cc',
  'core/mover.cc',
  'core/outbox.cc',
  'core/output.cc',
  'core/queries.cc',
  'core/replies.cc',
  'core/seen_copies.cc',
  'core/snapshots.cc',
  'core/spare_brokers.cc',
  'core/subscription.cc',
  'core/trailer.cc',
  'core/twin_brokers.cc',
  'core/unconfirmed.cc',
  'links/poller.cc',
  'links/ring_link.cc',
  'links/socket_network.cc',
  'links/tcp_link.cc',
  'links/tls_link.cc',
  'api/asio_bridge.cc',
  'api/base_multiplexer_server.cc',
  'api/base_threaded_multiplexer_server.cc',
  'api/basic_client.cc',
  'api/driver.cc',
  'api/io_thread.cc',
  'api/log_summary.cc',
  'api/messages.cc',
  'api/polled_client.cc',
  'api/request.cc',
  'api/server.cc',
  'api/sync_client.cc',
  'api/sync_driver.cc',
  'api/threaded_client.cc',
  'api/threaded_driver.cc',
  include_directories: client_include,
  dependencies: [wire_dep, asio_dep, openssl_dep],
  # Vector loads of fields that were just stored one by one stall the processor, several times for each message.
  cpp_args: ['-DMULTIPLEXER_LEAN_HEADERS', '-fno-tree-slp-vectorize'] + hot_path_arguments,
  override_options: ['unity_size=33'],  # two units build sooner than four
)

multiplexer_dep = declare_dependency(
  link_with: client_lib,
  include_directories: client_include,
  dependencies: [wire_dep, http_server_dep, openssl_dep],
)

# What is installed is one archive with all that the public headers declare.
multiplexer_lib = static_library(
  'multiplexer',
  objects: [
    client_lib.extract_all_objects(recursive: true),
    wire_lib.extract_all_objects(recursive: true),
    http_server_lib.extract_all_objects(recursive: true),
  ],
  install: true,
)
install_subdir(
  'include',
  install_dir: get_option('includedir'),
  strip_directory: true,
  exclude_files: 'multiplexer/meson.build',
)
sdk_libraries += {
  'name': 'multiplexer',
  'description': 'The C++ SDK for mxd and other Multiplexer brokers',
  'archive': multiplexer_lib,
  'headers': [
    meson.current_source_dir() / 'include',
    meson.current_source_dir() / 'libraries/http/include',
    meson.project_source_root() / 'proto/multiplexer',
    meson.project_build_root() / 'proto/multiplexer',
  ],
  'public': [protobuf_dep],
  'private': [xxhash_dep, deflate_dep, openssl_dep],
}

if get_option('tests')
  subdir('testing')
endif
