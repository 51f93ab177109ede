penstock_layer(spool/queue
  SOURCES conflicts.cc disposal.cc hidden_directories.cc node_states.cc places.cc planner.cc preconditions.cc
          queue.cc remote_ownership.cc removed_names.cc rename_planner.cc residue.cc route.cc withdrawal.cc
  USES penstock_spool_names penstock_spool_store)
