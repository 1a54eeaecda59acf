tls_tests = executable(
  'tls_tests',
  'record_reader_test.cc',
  'transport_test.cc',
  dependencies: [tls_transport_dep, kernel_transport_dep, gtest_main_dep],
  override_options: test_options,
)
test('tls', tls_tests, suite: both_sanitizers, timeout: 300)
