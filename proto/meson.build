subdir('multiplexer')

proto_include = include_directories('.')
xxhash_dep = dependency('libxxhash')
deflate_dep = dependency('libdeflate')

# Always NDEBUG: without it the generated code logs each `workflow` that is not UTF-8, which legacy peers do send.
messages_lib = static_library(
  'mx_messages',
  generated_sources,
  generated_headers,
  include_directories: proto_include,
  dependencies: protobuf_dep,
  cpp_args: '-DNDEBUG',
  override_options: ['unity=off'],
)

wire_lib = static_library(
  'mx_wire',
  'batch.cc',
  'checksum.cc',
  'delimited.cc',
  'endpoint.cc',
  'envelope.cc',
  'frame.cc',
  'network.cc',
  'ring_memory.cc',
  'rules.cc',
  'text.cc',
  generated_headers,
  objects: messages_lib.extract_all_objects(recursive: false),
  include_directories: [root_include, proto_include],
  dependencies: [protobuf_dep, xxhash_dep, deflate_dep],
  cpp_args: hot_path_arguments + cpp.get_supported_arguments('-fpeel-loops'),  # unrolls XXH3
)

wire_dep = declare_dependency(
  link_with: wire_lib,
  sources: generated_headers,
  include_directories: [root_include, proto_include],
  dependencies: [protobuf_dep, xxhash_dep, deflate_dep, threads_dep],
)
