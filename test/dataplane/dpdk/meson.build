dpdk_tests = executable(
  'dpdk_tests',
  'setup_test.cc',
  'transport_test.cc',
  dependencies: [dpdk_transport_dep, dpdk_dep, cpp.find_library('rte_net_ring'), gtest_main_dep],
  override_options: test_options,
)
test('dpdk', dpdk_tests, suite: 'sanitize', timeout: 300)
