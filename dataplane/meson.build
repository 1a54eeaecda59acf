abseil_dep = [
  dependency('absl_flat_hash_map'),
  dependency('absl_flat_hash_set'),
  dependency('absl_inlined_vector'),
  dependency('absl_strings'),
]
re2_dep = dependency('re2')
uring_dep = dependency('liburing', version: '>=2.3')

memory_lib = static_library('mx_memory', 'memory/block_pool.cc', dependencies: wire_dep, cpp_args: hot_path_arguments)

shard_lib = static_library(
  'mx_shard',
  'memory/heap.cc',
  'queue/fresh_backlog.cc',
  'queue/output_queue.cc',
  'queue/retained_type.cc',
  'routing/key_cache.cc',
  'routing/key_expression.cc',
  'routing/key_filter.cc',
  'routing/key_index.cc',
  'routing/key_lookup.cc',
  'routing/pattern_outline.cc',
  'routing/peer_group.cc',
  'routing/peer_table.cc',
  'routing/recipients.cc',
  'routing/report.cc',
  'routing/router.cc',
  'routing/rules_table.cc',
  'shard/changes.cc',
  'shard/connections.cc',
  'shard/context.cc',
  'shard/forwarder.cc',
  'shard/frame_assembler.cc',
  'shard/frame_splitter.cc',
  'shard/message_gate.cc',
  'shard/liveness.cc',
  'shard/losses.cc',
  'shard/mailboxes.cc',
  'shard/reader.cc',
  'shard/record_buffer.cc',
  'shard/return_buffer.cc',
  'shard/running_checksums.cc',
  'shard/screening.cc',
  'shard/shard.cc',
  'shard/snapshots.cc',
  'shard/survey.cc',
  'shard/throttle.cc',
  'shard/translator.cc',
  'shard/writer.cc',
  dependencies: [wire_dep, abseil_dep, re2_dep],
  cpp_args: hot_path_arguments,
)
shard_dep = declare_dependency(link_with: [shard_lib, memory_lib], dependencies: [wire_dep, abseil_dep, re2_dep])

kernel_transport_lib = static_library(
  'mx_kernel_transport',
  'transport/epoll/epoll_transport.cc',
  'transport/kernel/socket_transport.cc',
  'transport/kernel/sockets.cc',
  'transport/shared_memory/peer_rings.cc',
  'transport/shared_memory/shared_memory_transport.cc',
  'transport/source_set.cc',
  'transport/uring/ring.cc',
  'transport/uring/uring_transport.cc',
  'transport/uring/zero_copy.cc',
  dependencies: [wire_dep, uring_dep],
  cpp_args: hot_path_arguments,
)
kernel_transport_dep = declare_dependency(link_with: kernel_transport_lib, dependencies: [shard_dep, uring_dep])

tls_transport_lib = static_library(
  'mx_tls_transport',
  'transport/tls/handshake.cc',
  'transport/tls/record_key.cc',
  'transport/tls/record_reader.cc',
  'transport/tls/record_writer.cc',
  'transport/tls/service.cc',
  'transport/tls/tls_transport.cc',
  dependencies: [wire_dep, openssl_dep, threads_dep],
  cpp_args: hot_path_arguments,
)
tls_transport_dep = declare_dependency(link_with: tls_transport_lib, dependencies: [shard_dep, openssl_dep])
