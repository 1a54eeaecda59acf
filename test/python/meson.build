if not is_variable('python_package')
  test('python', find_program('sh'), args: ['-c', 'echo "the build has no Python package"; exit 77'], suite: 'python')
  subdir_done()
endif

shared = ['test_clients', 'test_asyncio', 'test_servers', 'test_modules']
runs = {
  'differences': ['ours', 'ours', 'test_differences', 'test_fresh_data'],
  'examples': ['ours', 'ours', 'test_examples'],
  'hazards': ['ours', 'ours', 'test_hazards'],
}
foreach package : ['ours', 'theirs']
  foreach broker : ['ours', 'theirs']
    runs += {'@0@_package_@1@_broker'.format(package, broker): [package, broker] + shared}
  endforeach
endforeach

foreach name, arguments : runs
  test(
    'python_' + name,
    find_program('run'),
    args: arguments,
    env: test_env,
    depends: python_package,
    suite: 'python',
    timeout: 900,
  )
endforeach
