# Optimised like the broker, since the simulation spends its time here.
rig_lib = static_library(
  'mx_rig',
  'client.cc',
  'fake_transport.cc',
  'local_listener.cc',
  'rig.cc',
  dependencies: [controller_dep, kernel_transport_dep],
)
rig_dep = declare_dependency(link_with: rig_lib, dependencies: [controller_dep, kernel_transport_dep])

site_lib = static_library(
  'mx_site',
  'site.cc',
  dependencies: [rig_dep, multiplexer_dep],
  cpp_args: '-DMULTIPLEXER_LEAN_HEADERS',
  override_options: ['optimization=1'],
)
site_dep = declare_dependency(link_with: site_lib, dependencies: [rig_dep, multiplexer_dep])
