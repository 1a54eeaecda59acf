tls_tests = executable(
  'tls_tests',
  'transport_test.cc',
  dependencies: [tls_transport_dep, kernel_transport_dep, gtest_main_dep],
  override_options: test_options,
)
test('tls', tls_tests, suite: both_sanitizers, timeout: 300)
