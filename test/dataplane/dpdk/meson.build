dpdk_tests = executable(
  'dpdk_tests',
  'driver_test.cc',
  'output_test.cc',
  'setup_test.cc',
  'transport_test.cc',
  dependencies: [
    dpdk_transport_dep, dpdk_dep, cpp.find_library('rte_net_ring'), cpp.find_library('rte_bus_vdev'), gtest_main_dep,
  ],
  override_options: test_options,
)
test('dpdk', dpdk_tests, timeout: 300)

# These run the broker against the kernel's TCP, each in a network namespace of its own.
in_dpdk_namespace = find_program(meson.project_source_root() / 'scripts/in-dpdk-namespace')
foreach name, run : {
  'dpdk_af_packet': ['linux_peer', ['--shards', '2']],
  'dpdk_tap': ['linux_peer', ['--device', 'tap', '--shards', '2']],
  'dpdk_loss': ['lossy_link', ['--loss', '2']],
  'dpdk_bond': ['bond', []],
  'dpdk_xdp': ['xdp', []],
  'dpdk_start': ['starting', []],
  'dpdk_echo': ['echo', []],
  'dpdk_client': ['sdk_client', []],
}
  test(
    name,
    in_dpdk_namespace,
    args: run[1] + [python.full_path(), '-m', 'unittest', run[0]],
    workdir: meson.current_source_dir(),
    env: test_env + {'PYTHONPATH': meson.project_source_root() / 'test/operations'},
    timeout: 900,
  )
endforeach
