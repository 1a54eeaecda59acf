control_tests = executable(
  'control_tests',
  'access_test.cc',
  'limits_test.cc',
  'memory_test.cc',
  'process_test.cc',
  'recording_test.cc',
  'stop_test.cc',
  dependencies: [rig_dep, gtest_main_dep],
  override_options: test_options,
)
test('control', control_tests, suite: 'asan', timeout: 600)
