client_tests = executable(
  'client_tests',
  'support.cc',
  'peer_process.cc',
  'connect_test.cc',
  'delivery_test.cc',
  'failover_test.cc',
  'process_test.cc',
  'query_test.cc',
  'send_test.cc',
  'server_test.cc',
  'subscription_test.cc',
  'sync_client_test.cc',
  'threaded_client_test.cc',
  'threaded_server_test.cc',
  'allocation_test.cc',
  'asio_test.cc',
  'example_test.cc',
  'security_test.cc',
  'drain_test.cc',
  'attempts_test.cc',
  'shared_memory_test.cc',
  'shutdown_test.cc',
  dependencies: [multiplexer_testing_dep, dependency('gmock')],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options + ['unity_size=10'],
)
test('client', client_tests, args: '--gtest_filter=-Example.*', env: test_env, suite: both_sanitizers, timeout: 900)
test(
  'client_over_tcp',
  client_tests,
  args: '--gtest_filter=-Example.*:*SharedMemory*',
  env: test_env + {'MXD': meson.current_source_dir() / 'mxd-over-tcp'},
  timeout: 900,
)
test('client_example', client_tests, args: '--gtest_filter=Example.*', env: test_env, depends: echo_programs)

test('market_example', files('../../scripts/demo-market'), env: test_env, depends: programs, timeout: 300)

core_tests = executable(
  'client_core_tests',
  'core/audience_test.cc',
  'core/closing_test.cc',
  'core/freshness_test.cc',
  'core/names_test.cc',
  'core/market_test.cc',
  'core/order_test.cc',
  'core/polled_test.cc',
  'core/pressure_test.cc',
  'core/promises_test.cc',
  'core/simulation_test.cc',
  'core/timing_test.cc',
  'core/twin_test.cc',
  dependencies: [site_dep, gtest_main_dep, dependency('gmock')],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)
test('client_core', core_tests, env: sanitized ? {'MX_SDK_SEEDS': '5'} : {}, suite: 'asan', timeout: 600)

api_names_test = executable(
  'api_names_test',
  'api_names_test.cc',
  system_constants,
  include_directories: testing_include,
  link_with: multiplexer_testing_lib,
  dependencies: [multiplexer_shared_dep, gtest_main_dep],
  override_options: test_options,
)
test('client_api_names', api_names_test, env: test_env, timeout: 300)

# A program that links a sanitized archive needs the same flags, which is not what pkg-config is there to show.
if not sanitized
  test('client-installed', find_program('installed_test.sh'), env: test_env, timeout: 900)
endif
