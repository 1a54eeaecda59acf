# The Python package. Its folder in the build can be imported as it stands.
wheel = get_option('wheel')
if wheel
  interpreter = import('python').find_installation(pure: false)
  nanobind_path = []
else
  interpreter = import('python').find_installation('/usr/bin/python3', pure: false, required: false)
  nanobind_path = ['PYTHONPATH=' + meson.project_source_root() / 'build/python/nanobind']  # see scripts/install-python
  if not interpreter.found()
    subdir_done()
  endif
endif

found = run_command(interpreter, '-c', 'import nanobind; print(nanobind.__path__[0])', env: nanobind_path, check: wheel)
python_dep = interpreter.dependency(required: wheel, include_type: 'system')
if found.returncode() != 0 or not python_dep.found()
  message('The Python package is left out: it needs python3-dev, and `scripts/install-python nanobind`')
  subdir_done()
endif

nanobind = found.stdout().strip()
nanobind_dep = declare_dependency(
  compile_args: ['-isystem', nanobind / 'include', '-DNB_COMPACT_ASSERTIONS', '-fno-strict-aliasing'],
  dependencies: python_dep,
)
nanobind_lib = static_library(
  'nanobind',
  'native/nanobind.cpp',
  cpp_args: ['-isystem', nanobind / 'src', '-isystem', nanobind / 'ext/robin_map/include'],
  dependencies: nanobind_dep,
  gnu_symbol_visibility: 'hidden',
  override_options: ['unity=off'],
)

native_sources = files(
  'native/client.cc',
  'native/interpreter.cc',
  'native/loop_client.cc',
  'native/loop_driver.cc',
  'native/messages.cc',
  'native/module.cc',
  'native/sync_client.cc',
  'native/threaded_client.cc',
)

subdir('multiplexer')
