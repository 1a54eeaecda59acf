end_to_end_env = test_env + {'PYTHONPATH': meson.project_source_root() / 'test/operations'}

foreach name : ['process', 'floods', 'access', 'tls', 'shared_memory']
  test(
    'end_to_end_' + name,
    python,
    args: ['-m', 'unittest', '-v', 'test_' + name],
    workdir: meson.current_source_dir(),
    env: end_to_end_env,
    depends: mxd,
    suite: {'tls': both_sanitizers, 'shared_memory': 'asan'}.get(name, []),
    timeout: 600,
  )
endforeach

if dpdk_dep.found()
  test(
    'end_to_end_dpdk',
    in_dpdk_namespace,
    args: ['--shards', '2', python.full_path(), '-m', 'unittest', '-v', 'test_tls.Traffic', 'test_shared_memory.Traffic'],
    workdir: meson.current_source_dir(),
    env: end_to_end_env,
    depends: mxd,
    timeout: 600,
  )
endif
