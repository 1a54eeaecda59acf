# Optimised like the broker, since the simulation spends its time here.
rig_lib = static_library(
  'mx_rig',
  'client.cc',
  'fake_transport.cc',
  'rig.cc',
  dependencies: controller_dep,
)
rig_dep = declare_dependency(link_with: rig_lib, dependencies: controller_dep)
