simulation = executable(
  'simulation',
  ['fresh_model.cc', 'main.cc', 'model.cc', 'run.cc', 'witness.cc'],
  dependencies: rig_dep,
)
test('simulation', simulation, args: sanitized ? ['60'] : [], suite: 'asan', timeout: 600)
