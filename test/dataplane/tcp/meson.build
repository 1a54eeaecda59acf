tcp_tests = executable(
  'tcp_tests',
  'bulk_test.cc',
  'closing_test.cc',
  'handshake_test.cc',
  'network_test.cc',
  'receiving_test.cc',
  'script.cc',
  'sending_test.cc',
  'simulation_test.cc',
  '../../fuzz/packets.cc',
  dependencies: [tcp_dep, fmt_dep, gtest_main_dep],
  override_options: test_options,
)
test('tcp', tcp_tests, suite: 'asan', timeout: 600)
