http_server_include = include_directories('include')

http_server_lib = static_library(
  'mx_http',
  'http_server.cc',
  'request_head.cc',
  'response.cc',
  include_directories: [root_include, http_server_include, include_directories('../../include')],
  dependencies: asio_dep,
)

http_server_dep = declare_dependency(
  link_with: http_server_lib,
  include_directories: [root_include, http_server_include],
  dependencies: asio_dep,
)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
