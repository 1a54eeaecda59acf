project(
  'mxd',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.0',
  default_options: [
    'cpp_std=c++20',
    'optimization=2',
    'debug=false',
    'b_ndebug=true',
    'warning_level=2',
    'werror=true',
    'default_library=static',
    # Parsing Asio, protobuf and GoogleTest once for twelve files makes the build several times faster.
    'unity=on',
    'unity_size=12',
  ],
)

cpp = meson.get_compiler('cpp')
pkgconfig = import('pkgconfig')
python = find_program('python3')

add_project_arguments(
  '-DMX_VERSION="@0@"'.format(meson.project_version()),
  # Unity units include by absolute path. This keeps that out of __FILE__, and lets checkouts share ccache's objects.
  '-fmacro-prefix-map=@0@/../='.format(meson.project_build_root()),
  cpp.get_supported_arguments(
    '-Wno-missing-field-initializers',  # designated initializers leave the rest to their defaults
    '-Wno-subobject-linkage',  # a unity build makes every source file look like a header
    '-Wno-restrict',  # GCC 12 reports std::string concatenation (GCC bug 105329)
    '-Wno-maybe-uninitialized',  # GCC 12 reports the inside of std::optional (GCC bug 80635)
    '-Wno-tsan',  # fences are paired with atomics that ThreadSanitizer does see
  ),
  language: 'cpp',
)
add_project_link_arguments(cpp.get_supported_link_arguments('-fuse-ld=mold'), language: 'cpp')

# For the libraries on a message's path.
hot_path_arguments = cpp.get_supported_arguments(
  '-fno-semantic-interposition',  # without it, position-independent code inlines no function that is not `inline`
  '-mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign',  # `rep stos` takes 20 ns to clear an Envelope
)

sanitized = get_option('b_sanitize') != 'none'
root_include = include_directories('.')

threads_dep = dependency('threads')
protobuf_dep = dependency('protobuf')
cpp.has_header('asio.hpp', required: true)  # Debian ships no pkg-config file for it
asio_dep = declare_dependency(dependencies: threads_dep)
fmt_dep = dependency('fmt')
openssl_dep = dependency('openssl')
cli11_dep = dependency('CLI11')
json_dep = dependency('nlohmann_json')
dpdk_dep = dependency('libdpdk', required: get_option('dpdk'), include_type: 'system')

# For the programs only, never for the SDK. The sanitizers bring allocators of their own.
mimalloc_dep = sanitized ? declare_dependency() : declare_dependency(
  dependencies: cpp.find_library('mimalloc'),
  link_args: ['-Wl,--undefined=mi_version'],
)

if get_option('tests')
  gtest_dep = dependency('gtest')
  gtest_main_dep = dependency('gtest_main')
endif

# Each folder adds its executables to this list.
programs = []
# And each library for users to this one: see client/install.
sdk_libraries = []

subdir('proto')
subdir('dataplane/tcp')
subdir('dataplane')
if dpdk_dep.found()
  subdir('dataplane/transport/dpdk')
endif
subdir('client/libraries/http')
subdir('client')
subdir('client/libraries/cluster')
subdir('client/libraries/device')
subdir('client/libraries/stream')
if dpdk_dep.found()
  subdir('client/dpdk')
endif
subdir('client/install')
subdir('control')
subdir('control/cli')
subdir('client/include/multiplexer')
subdir('client/examples')
subdir('client/python')
if get_option('benchmarks')
  subdir('bench')
  subdir('bench/micro')
endif
if get_option('tests')
  subdir('test')
endif

bin_folder = meson.project_build_root() / 'bin'
run_command('mkdir', '-p', bin_folder, check: true)
foreach program : programs
  run_command('ln', '-sfr', program.full_path(), bin_folder, check: true)
endforeach
