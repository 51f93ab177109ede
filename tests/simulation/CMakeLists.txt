penstock_test(simulation
  SOURCES checkpoints.cc cluster.cc export_check.cc faults.cc files.cc model.cc mount.cc operations.cc
          order_check.cc process.cc puts.cc receiving_node.cc sending_node.cc simulation.cc
          simulation_test.cc story.cc waits.cc writers.cc ../support/system_calls.cc
  USES penstock_send penstock_receive penstock_link_support)
