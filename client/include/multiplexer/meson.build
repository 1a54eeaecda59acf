# The constants of the system rules, for a program that generates none of its own.
system_rules = custom_target(output: 'system.rules', command: [mxcontrol, 'generate_rules', '-'], capture: true)
system_constants = custom_target(
  input: system_rules,
  output: 'multiplexer.constants.h',
  command: [mxcontrol, 'generate_constants', '@INPUT@', '--cxx', '@OUTPUT@'],
  install: true,
  install_dir: get_option('includedir') / 'multiplexer',
)
