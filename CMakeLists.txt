cmake_minimum_required(VERSION 3.21)
project(penstock VERSION 0.1.0 DESCRIPTION "Storage staging daemon" LANGUAGES C CXX)

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)
include(cmake/protobuf.cmake)

add_subdirectory(common)
add_subdirectory(daemon)
add_subdirectory(fuse)
add_subdirectory(client)
add_subdirectory(packaging)

option(PENSTOCK_TESTS "Build the tests; needs GoogleTest and RapidCheck" OFF)
if(PENSTOCK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
