testing_include = include_directories('include')

multiplexer_testing_lib = static_library(
  'multiplexer-testing',
  'cluster.cc',
  'fake_peer.cc',
  'process.cc',
  include_directories: [testing_include, client_include],
  # Headers only: a program links the SDK itself.
  dependencies: [wire_dep.partial_dependency(compile_args: true, includes: true, sources: true), gtest_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: ['optimization=0'],
  install: true,
)

multiplexer_testing_dep = declare_dependency(
  link_with: multiplexer_testing_lib,
  include_directories: testing_include,
  dependencies: [multiplexer_dep, gtest_dep],
)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
sdk_libraries += {
  'name': 'multiplexer-testing',
  'description': 'Brokers, processes and peers for GoogleTest tests of Multiplexer services',
  'archive': multiplexer_testing_lib,
  'public': [gtest_dep],
  'private': [],
}
