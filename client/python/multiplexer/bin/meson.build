# The programs that the wheel carries.
foreach name, program : {'mxd': mxd, 'mxcontrol': mxcontrol}
  python_package += custom_target(
    'wheel-' + name,
    input: program,
    output: name,
    command: [find_program('strip'), '-o', '@OUTPUT@', '@INPUT@'],
    install: true,
    install_dir: package_dir / 'bin',
    install_tag: 'python-runtime',
  )
endforeach
