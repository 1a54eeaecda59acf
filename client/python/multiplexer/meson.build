package_dir = interpreter.get_install_dir() / 'multiplexer'
here = meson.current_build_dir()

python_package = [
  interpreter.extension_module(
    '_native',
    native_sources,
    dependencies: [multiplexer_dep, nanobind_dep],
    link_with: nanobind_lib,
    cpp_args: ['-DMULTIPLEXER_LEAN_HEADERS', '-Wno-attributes'],  # its hidden types derive from the SDK's
    link_args: '-Wl,--exclude-libs=ALL',
    install: wheel,
    install_tag: 'python-runtime',
    subdir: 'multiplexer',
  ),
  custom_target(
    input: system_rules,
    output: ['multiplexer_constants.py', 'multiplexer_constants.pyi'],
    command: [mxcontrol, 'generate_constants', '@INPUT@', '--python', '@OUTPUT0@', '--pyi', '@OUTPUT1@'],
    build_by_default: true,
    install: wheel,
    install_dir: package_dir,
    install_tag: 'python-runtime',
  ),
]

schema = meson.project_source_root() / 'proto'
foreach name : ['Multiplexer', 'Recording', 'Logging']
  python_package += custom_target(
    input: schema / 'multiplexer' / name + '.proto',
    output: [name + '_pb2.py', name + '_pb2.pyi'],
    command: [protoc, '--proto_path=' + schema, '--python_out=@OUTDIR@/..', '--pyi_out=@OUTDIR@/..',
              'multiplexer/' + name + '.proto'],
    build_by_default: true,
    install: wheel,
    install_dir: package_dir,
    install_tag: 'python-runtime',
  )
endforeach

modules = files(
  '__init__.py',
  '_client.py',
  '_holder.py',
  '_messages.py',
  '_native.pyi',
  '_outcomes.py',
  '_server.py',
  '_subscriptions.py',
  'aio.py',
  'clients.py',
  'endpoints.py',
  'mxclient.py',
  'mxcontrol.py',
  'options.py',
  'py.typed',
  'pytest_plugin.py',
  'recording.py',
  'release.py',
  'servers.py',
  'threaded_client.py',
  'threaded_server.py',
)
subpackages = ['mxlog', 'testing']

if wheel
  interpreter.install_sources(modules, subdir: 'multiplexer')
  foreach name : subpackages
    install_subdir(name, install_dir: package_dir, exclude_directories: '__pycache__', install_tag: 'python-runtime')
  endforeach
  subdir('bin')
else
  run_command('ln', '-sfr', modules, subpackages, here, check: true)
  run_command('ln', '-sfnr', meson.project_build_root() / 'bin', here / 'bin', check: true)
  python_package += [mxd, mxcontrol]
endif

alias_target('python-package', python_package)
