protoc = find_program('protoc')
generated_sources = []
generated_headers = []
foreach name : ['Multiplexer', 'Recording', 'Logging', 'LogStream']
  generated = custom_target(
    input: name + '.proto',
    output: [name + '.pb.cc', name + '.pb.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@/..', '--cpp_out=@OUTDIR@/..', 'multiplexer/' + name + '.proto'],
    install: true,
    install_dir: [false, get_option('includedir') / 'multiplexer'],
  )
  generated_sources += generated[0]
  generated_headers += generated[1]
  install_headers(name + '.proto', subdir: 'multiplexer')
endforeach
install_headers('endpoint.h', subdir: 'multiplexer')
