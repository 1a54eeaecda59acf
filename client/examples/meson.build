echo_constants = custom_target(
  input: 'echo/echo.rules',
  output: 'multiplexer.constants.h',
  command: [mxcontrol, 'generate_constants', '@INPUT@', '--cxx', '@OUTPUT@'],
)

echo_programs = []
foreach role : ['backend', 'client']
  echo_programs += executable(
    'example-echo-' + role,
    'echo' / role + '.cc',
    echo_constants,
    dependencies: multiplexer_dep,
    cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  )
endforeach
programs += echo_programs
