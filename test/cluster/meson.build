cluster_tests = executable(
  'cluster_tests',
  'broker_owner_test.cc',
  'etcd_server.cc',
  'etcd_store_test.cc',
  'intake_test.cc',
  'lease_store_test.cc',
  'node_test.cc',
  'ownership_test.cc',
  'router_test.cc',
  dependencies: [multiplexer_cluster_dep, multiplexer_testing_dep, json_dep, gtest_main_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)
test('cluster', cluster_tests, env: test_env, suite: both_sanitizers, timeout: 600)

history_node = executable(
  'history_node',
  'history_node.cc',
  dependencies: multiplexer_cluster_dep,
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)
foreach name, classes : {
  'faults': ['Judge', 'Faults'],
  'handovers': ['Handovers', 'Outage'],
  'programs': ['Programs'],
  'crash': ['Crash'],
}
  test(
    'cluster_' + name,
    python,
    args: [files('test_processes.py'), '-v', classes],
    env: test_env,
    depends: history_node,
    is_parallel: name != 'crash',  # that one holds a takeover to a deadline
    timeout: 600,
  )
endforeach
