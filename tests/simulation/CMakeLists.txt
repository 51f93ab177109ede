penstock_test(simulation
  SOURCES checkpoints.cc choices.cc cluster.cc export_check.cc faults.cc files.cc kept_loss.cc large_operations.cc
          live_log.cc model.cc mount.cc operations.cc order_check.cc process.cc puts.cc readers.cc
          receiving_node.cc sending_node.cc simulation.cc simulation_test.cc space_check.cc story.cc waits.cc
          writers.cc ../support/system_calls.cc
  USES penstock_send penstock_receive penstock_link_support)
