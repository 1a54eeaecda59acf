cli_sources = files(
  'doctor.cc',
  'dump_recording.cc',
  'generate.cc',
  'host_checks.cc',
  'interrupt.cc',
  'json.cc',
  'monitor_client.cc',
  'names.cc',
  'output.cc',
  'partitions.cc',
  'peers.cc',
  'record_printer.cc',
  'top.cc',
  'command.cc',
  'log_flags.cc',
  'main.cc',
  'run_multiplexer.cc',
)

mxcontrol = executable(
  'mxcontrol',
  cli_sources,
  dependencies: [wire_dep, cli11_dep, json_dep, fmt_dep, dependency('libcurl'), multiplexer_cluster_store_dep],
  install: true,
)
programs += mxcontrol
