pkg_check_modules(RDMA REQUIRED IMPORTED_TARGET libibverbs)

add_subdirectory(support)

penstock_test(link
  SOURCES fake_verbs.cc fake_verbs_cm.cc fake_verbs_queues.cc line_test.cc protocol_test.cc rig.cc
          settings_test.cc striping_test.cc tcp_test.cc transport_test.cc verbs_connect_test.cc
          verbs_device_test.cc verbs_guest_test.cc verbs_test.cc ways_test.cc
  USES penstock_link_support PkgConfig::RDMA)
