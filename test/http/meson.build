http_tests = executable(
  'http_tests',
  'http_server_test.cc',
  'request_head_test.cc',
  dependencies: [http_server_dep, gtest_main_dep],
  override_options: test_options,
)
test('http', http_tests, suite: both_sanitizers, timeout: 300)
