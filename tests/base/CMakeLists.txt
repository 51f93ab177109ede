find_package(rapidcheck REQUIRED)
penstock_test(base
  SOURCES digest_test.cc event_loop_test.cc quantities_test.cc sparse_test.cc text_test.cc
  USES penstock_base rapidcheck)
