dataplane_tests = executable(
  'dataplane_tests',
  'allocation_test.cc',
  'default_queue_test.cc',
  'fence_test.cc',
  'flow_control_test.cc',
  'keys_test.cc',
  'large_frame_test.cc',
  'liveness_test.cc',
  'loss_report_test.cc',
  'patterns_test.cc',
  'policy_test.cc',
  'queue_test.cc',
  'threads_test.cc',
  dependencies: [rig_dep, gtest_main_dep],
  override_options: test_options,
)
test('dataplane', dataplane_tests, suite: both_sanitizers, timeout: 600)
