bench_tests = executable(
  'bench_tests',
  'accounting_test.cc',
  'drivers_test.cc',
  'faults_test.cc',
  'mixed_test.cc',
  dependencies: [generator_dep, gtest_main_dep],
  override_options: test_options,
)
test('bench', bench_tests, timeout: 300)

# Debian's own Python is the one that has python3-matplotlib. The generator spins, so this runs alone.
test(
  'bench_suite',
  find_program('/usr/bin/python3'),
  args: ['-m', 'unittest', 'discover', '-s', meson.current_source_dir()],
  env: test_env + {'PYTHONPATH': meson.project_source_root() / 'bench'},
  is_parallel: false,
  timeout: 900,
)
