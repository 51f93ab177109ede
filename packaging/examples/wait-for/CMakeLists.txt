# A program outside Penstock's tree that links the installed client library.
cmake_minimum_required(VERSION 3.16)
project(wait-for LANGUAGES CXX)

find_package(Penstock 0.1 REQUIRED)
add_executable(wait-for main.cc)
target_link_libraries(wait-for PRIVATE Penstock::client)
