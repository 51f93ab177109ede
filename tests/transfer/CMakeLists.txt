penstock_test(transfer
  SOURCES
    ancestors_test.cc
    group_sync_test.cc
    commit_test.cc
    delivery_test.cc
    fence_test.cc
    foreign_test.cc
    hello_test.cc
    mount_record_test.cc
    names_test.cc
    peer_test.cc
    recorded_test.cc
    resume_test.cc
    rig.cc
    stall_test.cc
    ../support/system_calls.cc
  USES penstock_send penstock_receive penstock_wire penstock_link_support)
