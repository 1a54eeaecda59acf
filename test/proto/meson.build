# The fuzz targets use these too.
proto_reference_lib = static_library(
  'mx_proto_reference',
  'inputs.cc',
  'reference.cc',
  dependencies: wire_dep,
  override_options: get_option('fuzzers') ? [] : test_options,
)

proto_tests = executable(
  'proto_tests',
  'address_test.cc',
  'envelope_test.cc',
  'frame_test.cc',
  'rules_test.cc',
  'text_test.cc',
  link_with: proto_reference_lib,
  dependencies: [wire_dep, gtest_main_dep],
  override_options: test_options,
)
test('proto', proto_tests, suite: 'asan', timeout: 300)

ring_tests = executable('ring_tests', 'ring_test.cc', dependencies: [wire_dep, gtest_main_dep], override_options: test_options)
test('ring', ring_tests, suite: both_sanitizers, timeout: 300)
