programs += executable(
  'mxbench-micro',
  'mailbox.cc',
  'routing.cc',
  'tables.cc',
  'wire.cc',
  'tcp_input.cc',
  override_options: ['unity_size=4'],  # TCP and the shard both have a Connection
  dependencies: [generator_dep, shard_dep, tcp_dep, mimalloc_dep, dependency('benchmark'), cpp.find_library('benchmark_main')],
)
