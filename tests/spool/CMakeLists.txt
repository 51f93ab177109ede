find_package(SQLite3 REQUIRED)
penstock_test(spool
  SOURCES destination.cc rig.cc blob_stock_test.cc remote_ownership_test.cc content_test.cc gathering_vfs_test.cc
          model_test.cc queue_test.cc fences_test.cc unseen_test.cc recovery_test.cc ../support/system_calls.cc
  USES penstock_spool penstock_spool_ledger SQLite::SQLite3)
