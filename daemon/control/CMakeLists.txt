find_package(nlohmann_json REQUIRED)

penstock_layer(control
  SOURCES bench.cc commands.cc compare.cc exchange.cc get.cc jobs.cc metrics.cc server.cc status.cc wait.cc
  USES penstock_common_control penstock_spool penstock_send penstock_bench penstock_receive
  PRIVATE nlohmann_json::nlohmann_json)
