abseil_dep = [
  dependency('absl_flat_hash_map'),
  dependency('absl_flat_hash_set'),
  dependency('absl_inlined_vector'),
  dependency('absl_strings'),
]
re2_dep = dependency('re2')
uring_dep = dependency('liburing', version: '>=2.3')

# In this order the whole path of a message falls into the first unity unit, where the compiler can inline along it.
shard_lib = static_library(
  'mx_shard',
  'memory/block_pool.cc',
  'queue/output_queue.cc',
  'shard/mailboxes.cc',
  'shard/connections.cc',
  'shard/writer.cc',
  'shard/forwarder.cc',
  'routing/peer_group.cc',
  'routing/router.cc',
  'shard/reader.cc',
  'shard/reader_frames.cc',
  'shard/liveness.cc',
  'shard/shard.cc',

  'routing/filter_watch.cc',
  'routing/key_cache.cc',
  'routing/key_filter.cc',
  'routing/key_index.cc',
  'routing/peer_table.cc',
  'shard/record_buffer.cc',
  'routing/report.cc',
  'routing/rules_table.cc',
  'shard/changes.cc',
  'shard/context.cc',
  'shard/translator.cc',
  dependencies: [wire_dep, abseil_dep, re2_dep],
  cpp_args: hot_path_arguments,
)
shard_dep = declare_dependency(link_with: shard_lib, dependencies: [wire_dep, abseil_dep, re2_dep])

kernel_transport_lib = static_library(
  'mx_kernel_transport',
  'transport/epoll/epoll_transport.cc',
  'transport/kernel/socket_transport.cc',
  'transport/kernel/sockets.cc',
  'transport/uring/ring.cc',
  'transport/uring/uring_transport.cc',
  dependencies: [wire_dep, uring_dep],
  cpp_args: hot_path_arguments,
)
kernel_transport_dep = declare_dependency(link_with: kernel_transport_lib, dependencies: [wire_dep, uring_dep])

tls_transport_lib = static_library(
  'mx_tls_transport',
  'transport/tls/service.cc',
  'transport/tls/session.cc',
  'transport/tls/tls_transport.cc',
  dependencies: [wire_dep, openssl_dep, threads_dep],
)
tls_transport_dep = declare_dependency(link_with: tls_transport_lib, dependencies: [wire_dep, openssl_dep, threads_dep])
