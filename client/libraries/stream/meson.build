stream_include = include_directories('include')

stream_frame_proto = custom_target(
  input: 'StreamFrame.proto',
  output: ['StreamFrame.pb.cc', 'StreamFrame.pb.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', 'StreamFrame.proto'],
)

multiplexer_stream_lib = static_library(
  'multiplexer-stream',
  stream_frame_proto,
  'channel_state.cc',
  'ends.cc',
  'point_to_point_consumer.cc',
  'point_to_point_exposer.cc',
  'session.cc',
  'state_stream.cc',
  'stream.cc',
  'through_broker.cc',
  include_directories: stream_include,
  # Headers only: a program links the SDK itself.
  dependencies: [multiplexer_dep.partial_dependency(compile_args: true, includes: true, sources: true), fmt_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  install: true,
)

multiplexer_stream_dep = declare_dependency(
  link_with: multiplexer_stream_lib,
  include_directories: stream_include,
  dependencies: [multiplexer_dep, fmt_dep],
)

# For the tests, which write frames of their own.
stream_frame_dep = declare_dependency(sources: stream_frame_proto[1], include_directories: include_directories('.'))

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
sdk_libraries += {
  'name': 'multiplexer-stream',
  'description': 'Reactive streams on the Multiplexer SDK',
  'archive': multiplexer_stream_lib,
  'headers': meson.current_source_dir() / 'include',
  'public': [fmt_dep],
  'private': [],
}

ticker_example = executable('example-ticker', 'example/ticker.cc', dependencies: [multiplexer_stream_dep, cli11_dep])
programs += ticker_example
