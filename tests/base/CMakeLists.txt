find_package(rapidcheck REQUIRED)
penstock_test(base
  SOURCES digest_test.cc event_loop_test.cc quantities_test.cc sparse_test.cc text_test.cc
  USES penstock_base rapidcheck)

if(PENSTOCK_CHECK_ONLY)
  add_library(broken_lock_rule OBJECT EXCLUDE_FROM_ALL broken_lock_rule.cc)
  target_link_libraries(broken_lock_rule PRIVATE penstock_base)
endif()
