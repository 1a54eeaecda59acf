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

market_constants = custom_target(
  input: 'market/market.rules',
  output: 'market.constants.h',
  command: [mxcontrol, 'generate_constants', '@INPUT@', '--cxx', '@OUTPUT@'],
)
market_program = executable(
  'example-market',
  'market/feed.cc',
  'market/gateway.cc',
  'market/late_joiner.cc',
  'market/main.cc',
  'market/screen.cc',
  'market/strategy.cc',
  market_constants,
  dependencies: multiplexer_dep,
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
)
programs += market_program

if dpdk_dep.found()
  programs += executable(
    'example-dpdk-client',
    'dpdk/client.cc',
    echo_constants,
    dependencies: client_dpdk_dep,
    cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  )
endif
