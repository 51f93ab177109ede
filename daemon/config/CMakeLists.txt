find_package(tomlplusplus 3 REQUIRED)

penstock_layer(config
  SOURCES config.cc document.cc fields.cc keys.cc one_off.cc places.cc
  USES penstock_send penstock_receive penstock_spool
  PRIVATE penstock_common_control tomlplusplus::tomlplusplus)
