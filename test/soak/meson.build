soak_peer = executable('soak-peer', 'peer.cc', dependencies: [multiplexer_dep, cli11_dep], override_options: test_options)
programs += soak_peer

test(
  'soak',
  find_program(meson.project_source_root() / 'scripts/soak'),
  args: ['--seconds', '6', '--seed', '1'],
  env: test_env,
  depends: [mxd, soak_peer],
  timeout: 900,
)
