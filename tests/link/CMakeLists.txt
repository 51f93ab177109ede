add_subdirectory(support)

penstock_test(link SOURCES rig.cc transport_test.cc USES penstock_link_support)
