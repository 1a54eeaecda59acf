foreach name : ['access', 'offline', 'messages', 'rules', 'recording', 'replay', 'service', 'stopping', 'monitoring',
                'install', 'dissector', 'manual', 'manual_names', 'manual_snippets']
  # What is packed must link without a sanitizer's runtime.
  if name != 'install' or not sanitized
    test(
      'operations_' + name,
      python,
      args: ['-m', 'unittest', '-v', 'test_' + name],
      workdir: meson.current_source_dir(),
      env: test_env,
      depends: programs,
      suite: 'operations',
      timeout: name == 'install' ? 1800 : 600,
    )
  endif
endforeach
