# Two plugins that each link the SDK, with constants of their own; their host; and a program on every library.
cmake_minimum_required(VERSION 3.16)
project(installed CXX)

foreach(request "0.1" "99" "0.1...<0.2" "COMPONENTS;absent")
  find_package(multiplexer ${request} QUIET)
  if(multiplexer_FOUND)
    message(FATAL_ERROR "find_package() granted ${request}")
  endif()
endforeach()
find_package(multiplexer REQUIRED COMPONENTS cluster device stream testing)

foreach(plugin first second)
  multiplexer_generate_constants(${plugin}_constants ${plugin}.rules)
  add_library(${plugin} MODULE plugin.cc)
  target_link_libraries(${plugin} PRIVATE multiplexer::multiplexer ${plugin}_constants)
endforeach()

# It has protobuf itself, whose registry thus outlives the plugins.
add_executable(host host.cc)
target_link_libraries(host PRIVATE ${CMAKE_DL_LIBS} -Wl,--no-as-needed protobuf)

add_executable(libraries libraries.cc)
target_link_libraries(libraries PRIVATE multiplexer::cluster multiplexer::device multiplexer::stream multiplexer::testing)
