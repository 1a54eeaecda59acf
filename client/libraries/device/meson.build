device_include = include_directories('include')

device_control_proto = custom_target(
  input: 'DeviceControl.proto',
  output: ['DeviceControl.pb.cc', 'DeviceControl.pb.h'],
  command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', 'DeviceControl.proto'],
)

multiplexer_device_lib = static_library(
  'multiplexer-device',
  device_control_proto,
  'channels.cc',
  'device.cc',
  'fleet.cc',
  'input.cc',
  'link.cc',
  'output.cc',
  'remote_control.cc',
  'console.cc',
  'controller.cc',
  'log.cc',
  'state_machine.cc',
  # The second unit of the unity build: what seldom changes, and nlohmann/json and CLI11, which are slow to compile.
  'channel_config.cc',
  'properties.cc',
  'run_device.cc',
  'state.cc',
  include_directories: device_include,
  # Headers only: a program links the SDK itself.
  dependencies: [
    multiplexer_dep.partial_dependency(compile_args: true, includes: true, sources: true),
    fmt_dep,
    cli11_dep,
    json_dep,
  ],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  install: true,
)

multiplexer_device_dep = declare_dependency(
  link_with: multiplexer_device_lib,
  include_directories: device_include,
  dependencies: [multiplexer_dep, fmt_dep],
)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
sdk_libraries += {
  'name': 'multiplexer-device',
  'description': 'Pipeline stages with a controlled life cycle, on the Multiplexer SDK',
  'archive': multiplexer_device_lib,
  'headers': meson.current_source_dir() / 'include',
  'public': [fmt_dep],
  'private': [],
}

pipeline_examples = []
foreach stage : ['source', 'processor', 'sink']
  pipeline_examples += executable(
    'example-pipeline-' + stage,
    'example' / stage + '.cc',
    dependencies: multiplexer_device_dep,
  )
endforeach
programs += pipeline_examples
