kernel_transport_tests = executable(
  'kernel_transport_tests',
  'sources_test.cc',
  'zero_copy_test.cc',
  dependencies: [kernel_transport_dep, gtest_main_dep],
  override_options: test_options,
)
test('kernel_transport', kernel_transport_tests, suite: both_sanitizers, timeout: 300)
