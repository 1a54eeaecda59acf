stream_tests = executable(
  'stream_tests',
  'local_test.cc',
  'point_to_point_test.cc',
  'through_broker_test.cc',
  'ticker_test.cc',
  dependencies: [multiplexer_stream_dep, stream_frame_dep, multiplexer_testing_dep, gtest_main_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: test_options,
)
test('stream', stream_tests, args: '--gtest_filter=-Ticker*', env: test_env, suite: both_sanitizers, timeout: 300)
test('stream_ticker', stream_tests, args: '--gtest_filter=Ticker*', env: test_env, depends: ticker_example, timeout: 300)
