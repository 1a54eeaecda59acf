fuzz_targets = declare_dependency(
  sources: files('frames.cc', 'messages.cc', 'recordings.cc', 'texts.cc', '../../client/libraries/http/request_head.cc'),
  link_with: proto_reference_lib,
  dependencies: rig_dep,
)

if get_option('fuzzers')
  executable('fuzz_parsers', 'entry.cc', dependencies: fuzz_targets, link_args: '-fsanitize=fuzzer')
  executable('fuzz_packets', 'packets.cc', dependencies: tcp_dep, link_args: '-fsanitize=fuzzer')
else
  fuzz_replay = executable(
    'fuzz_replay',
    'replay_test.cc',
    dependencies: [fuzz_targets, gtest_main_dep],
    override_options: test_options,
  )
  test('fuzz_replay', fuzz_replay, suite: 'asan', timeout: 600)
endif
