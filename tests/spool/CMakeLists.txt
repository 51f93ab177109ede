pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
penstock_test(spool
  SOURCES destination.cc rig.cc content_test.cc cost_test.cc fences_test.cc
          gathering_vfs_test.cc model_test.cc pack_test.cc queue_test.cc recovery_test.cc remote_ownership_test.cc
          old_names_test.cc order_test.cc removal_order_test.cc shrinker_test.cc transaction_test.cc
          unseen_test.cc wait_test.cc ../support/system_calls.cc
  USES penstock_spool penstock_spool_names PkgConfig::SQLITE)
