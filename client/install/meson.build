# Makes what is installed of each entry of `sdk_libraries`: a shared library from the archive's own objects,
# pkg-config files and a CMake target. An entry has:
#   name, description
#   archive           the static library, with all of the objects
#   headers           the folders of its public headers; without them it is static only
#   public, private   the other projects' libraries that a program links with it, and that only its own code calls

# Until 1.0 each minor version may change the ABI.
version_parts = meson.project_version().split('.')
abi_version = version_parts[0] == '0' ? '0.' + version_parts[1] : version_parts[0]

nm = find_program('nm')
shared_libraries = {}
cmake_imports = []
foreach entry : sdk_libraries
  name = entry['name']
  is_sdk = name == 'multiplexer'
  if 'headers' in entry
    exports = custom_target(
      input: ['exports.py', entry['archive']],
      output: name + '.exports',
      command: [python, '@INPUT0@', nm, '@INPUT1@', entry['headers']],
      capture: true,
    )
    shared_libraries += {
      name: shared_library(
        name,
        link_whole: entry['archive'],
        # The SDK does not export the helpers in proto/, so each library on it has a copy. They keep no state.
        objects: is_sdk ? [] : wire_lib.extract_all_objects(recursive: false),
        link_with: is_sdk ? [] : shared_libraries['multiplexer'],
        dependencies: [entry['public'], entry['private'], protobuf_dep, xxhash_dep, deflate_dep, threads_dep],
        link_args: [
          '-Wl,--version-script=' + exports.full_path(),
          '-Wl,-z,nodelete',  # protobuf's registry keeps pointers into it, and refuses the same messages again
        ],
        link_depends: exports,
        version: meson.project_version(),
        soversion: abi_version,
        install: true,
        install_tag: 'sdk',  # no program of ours loads it
        install_rpath: is_sdk ? '' : '$ORIGIN',  # a program's own search path does not hold for its libraries
      ),
    }
  endif

  # NAME-static takes our archives alone. `pkg-config --static` would take xxHash's too, which lacks a function.
  foreach suffix : 'headers' in entry ? ['', '-static'] : ['']
    pkgconfig.generate(
      name: name + suffix,
      description: entry['description'],
      libraries: [
        '-L${prefix}' / get_option('libdir'),
        suffix == '' ? '-l' + name : '-l:lib@0@.a'.format(name),
        is_sdk ? ['-pthread'] : [],
      ],
      requires: [is_sdk ? [] : 'multiplexer' + suffix, entry['public'], suffix == '' ? [] : entry['private']],
      variables: is_sdk ? ['mxcontrol=${prefix}' / get_option('bindir') / 'mxcontrol'] : [],
    )
  endforeach

  words = [name.split('-')[-1], name]
  foreach kind : ['public', 'private']
    words += kind.to_upper()
    foreach external : entry[kind]
      words += external.name()
    endforeach
  endforeach
  cmake_imports += '_multiplexer_import(@0@@1@)'.format(' '.join(words), 'headers' in entry ? '' : ' STATIC')
endforeach

# Links the SDK as an installed program does.
multiplexer_shared_dep = declare_dependency(
  link_with: shared_libraries['multiplexer'],
  dependencies: [
    multiplexer_dep.partial_dependency(compile_args: true, includes: true, sources: true),
    protobuf_dep,
    threads_dep,
  ],
)

foreach file : ['multiplexerConfig.cmake', 'multiplexerConfigVersion.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'ABI_VERSION': abi_version,
      'BINDIR': get_option('prefix') / get_option('bindir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'IMPORTS': '\n'.join(cmake_imports),
    },
    install_dir: get_option('libdir') / 'cmake/multiplexer',
  )
endforeach
