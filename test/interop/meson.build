interop_peer = executable(
  'interop_peer',
  'sdk_peer.cc',
  dependencies: multiplexer_dep,
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)

foreach name : ['peers', 'tools']
  test(
    'interop_' + name,
    find_program('run'),
    args: 'test_' + name,
    env: test_env,
    depends: [mxd, mxcontrol, interop_peer],
    suite: 'interop',
    timeout: 600,
  )
endforeach
