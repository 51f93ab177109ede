penstock_test(control
  SOURCES client_test.cc config_test.cc server_test.cc status_test.cc summary_cache_test.cc
  USES penstock_app penstock_config penstock_control penstock_library)
target_compile_definitions(control_test PRIVATE PENSTOCK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
