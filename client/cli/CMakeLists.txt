find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

penstock_layer(cli SOURCES bench.cc checksums.cc commands.cc copy.cc penstockd.cc report.cc wait.cc status.cc terminal.cc
  USES penstock_library penstock_common_control
  PRIVATE nlohmann_json::nlohmann_json)

add_executable(penstock main.cc)
target_link_libraries(penstock PRIVATE penstock_cli CLI11::CLI11)
