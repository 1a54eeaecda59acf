test('layers', python, args: files('test_includes.py'), env: test_env)
