echo_constants = custom_target(
  input: 'echo/echo.rules',
  output: 'multiplexer.constants.h',
  command: [mxcontrol, 'generate_constants', '@INPUT@', '--cxx', '@OUTPUT@'],
)

echo_programs = []
example_sources = {
  'echo-backend': 'echo/backend.cc',
  'echo-client': 'echo/client.cc',
  'busy-service': 'polled/busy_service.cc',
  'epoll-loop': 'polled/epoll_loop.cc',
}
foreach name, source : example_sources
  echo_programs += executable(
    'example-' + name,
    source,
    echo_constants,
    dependencies: multiplexer_dep,
    cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  )
endforeach
programs += echo_programs

if dpdk_dep.found()
  programs += executable(
    'example-dpdk-client',
    'dpdk/client.cc',
    echo_constants,
    dependencies: client_dpdk_dep,
    cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  )
endif
