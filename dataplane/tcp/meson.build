tcp_deps = [dependency('absl_flat_hash_map'), dependency('libsodium')]

# One unit, so that the path of a segment is inlined across its files.
tcp_lib = static_library(
  'mx_tcp',
  'checksum.cc',
  'connection.cc',
  'connection_handshake.cc',
  'connection_input.cc',
  'connection_output.cc',
  'connection_timers.cc',
  'counters.cc',
  'frame_cutter.cc',
  'host.cc',
  'neighbors.cc',
  'packet.cc',
  'packet_writer.cc',
  'receiver.cc',
  'scoreboard.cc',
  'secrets.cc',
  'send_buffer.cc',
  'sender.cc',
  'sender_recovery.cc',
  'stack.cc',
  'stream_buffer.cc',
  'train.cc',
  include_directories: root_include,
  implicit_include_directories: false,
  dependencies: tcp_deps,
  cpp_args: hot_path_arguments,
  override_options: ['unity_size=24'],
)

tcp_dep = declare_dependency(link_with: tcp_lib, include_directories: root_include, dependencies: tcp_deps)
