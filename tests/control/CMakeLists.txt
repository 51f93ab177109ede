penstock_test(control
  SOURCES cli_test.cc client_test.cc config_test.cc diagnosis_test.cc put_order_test.cc server_test.cc
          status_test.cc summary_cache_test.cc
  USES penstock_app penstock_config penstock_control penstock_library)
target_compile_definitions(control_test PRIVATE PENSTOCK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                PENSTOCK_CLI="$<TARGET_FILE:penstock>")
add_dependencies(control_test penstock)
