client_include = include_directories('include')

client_lib = static_library(
  'mx_client',
  'src/fork.cc',
  'src/log_summary.cc',
  include_directories: client_include,
  dependencies: [wire_dep, asio_dep, openssl_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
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
installed_libraries = '-L' + '${prefix}' / get_option('libdir')
install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
pkgconfig.generate(
  name: 'multiplexer',
  description: 'The C++ SDK for mxd and other Multiplexer brokers',
  libraries: [installed_libraries, '-lmultiplexer', '-pthread'],
  requires: [protobuf_dep, xxhash_dep, deflate_dep, openssl_dep],
  variables: ['mxcontrol=' + '${prefix}' / get_option('bindir') / 'mxcontrol'],
)

if get_option('tests')
  subdir('testing')
endif
