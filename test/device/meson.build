device_tests = executable(
  'device_tests',
  'channel_config_test.cc',
  'channels_test.cc',
  'device_test.cc',
  'fleet_test.cc',
  'state_machine_test.cc',
  dependencies: [multiplexer_device_dep, multiplexer_testing_dep, gtest_main_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)
test('device', device_tests, env: test_env, suite: both_sanitizers, timeout: 300)
test(
  'device_programs',
  python,
  args: files('programs_test.py'),
  env: test_env,
  depends: [pipeline_examples, mxcontrol],
  timeout: 300,
)
