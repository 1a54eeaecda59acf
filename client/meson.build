client_include = include_directories('include')

client_lib = static_library(
  'mx_client',
  'src/engine/address.cc',
  'src/engine/batcher.cc',
  'src/engine/brokers.cc',
  'src/engine/confirmer.cc',
  'src/engine/connection.cc',
  'src/engine/draft.cc',
  'src/engine/engine.cc',
  'src/engine/inbox.cc',
  'src/engine/ledger.cc',
  'src/engine/outbox.cc',
  'src/engine/outgoing.cc',
  'src/engine/poller.cc',
  'src/engine/queries.cc',
  'src/engine/stream.cc',
  'src/engine/subscription.cc',
  'src/engine/tls.cc',
  'src/engine/unconfirmed.cc',
  'src/drivers/asio_bridge.cc',
  'src/drivers/driver.cc',
  'src/drivers/io_thread.cc',
  'src/drivers/sync_driver.cc',
  'src/drivers/threaded_driver.cc',
  'src/basic_client.cc',
  'src/client.cc',
  'src/connection.cc',
  'src/fork.cc',
  'src/log_summary.cc',
  'src/threaded_client.cc',
  'src/backend/base_multiplexer_server.cc',
  'src/backend/base_threaded_multiplexer_server.cc',
  'src/backend/request.cc',
  'src/backend/server.cc',
  include_directories: client_include,
  dependencies: [wire_dep, asio_dep, openssl_dep],
  # Vector loads of fields that were just stored one by one stall the processor, several times for each message.
  cpp_args: ['-DMULTIPLEXER_LEAN_HEADERS', '-fno-tree-slp-vectorize'] + hot_path_arguments,
  override_options: ['unity_size=17'],  # the engine is one unit, so that a send is inlined across its files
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
