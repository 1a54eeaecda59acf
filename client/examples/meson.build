echo_constants = custom_target(
  input: 'echo/echo.rules',
  output: 'multiplexer.constants.h',
  command: [mxcontrol, 'generate_constants', '@INPUT@', '--cxx', '@OUTPUT@'],
)

foreach role : ['backend', 'client']
  programs += executable(
    'example-echo-' + role,
    'echo' / role + '.cc',
    echo_constants,
    dependencies: multiplexer_dep,
    cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  )
endforeach
