# Tests mirror the source folders.

# Tests of the suite `asan` also run under ASan with UBSan. Those that start threads are in `tsan` too: pass as `suite`.
both_sanitizers = ['asan', 'tsan']

# Optimising test code costs minutes of build time and shows nothing: pass as `override_options`.
test_options = ['optimization=0']

# Where tests find the programs and the source: pass as `env`.
test_env = {
  'MXD': meson.project_build_root() / 'bin/mxd',
  'MX_BIN': meson.project_build_root() / 'bin',
  'MX_BUILD': meson.project_build_root(),
  'MX_SOURCE': meson.project_source_root(),
  'PYTHONDONTWRITEBYTECODE': '1',
}

foreach folder : ['proto', 'rig', 'dataplane', 'dataplane/tcp', 'dataplane/dpdk', 'dataplane/tls',
                  'dataplane/kernel', 'control', 'sim',
                  'fuzz', 'http', 'client', 'cluster', 'device', 'stream', 'bench', 'end_to_end', 'operations',
                  'interop', 'python', 'soak', 'layers']
  skip = folder.endswith('dpdk') and not dpdk_dep.found()
  skip = skip or (folder == 'bench' and not get_option('benchmarks'))
  if not skip
    subdir(folder)
  endif
endforeach
