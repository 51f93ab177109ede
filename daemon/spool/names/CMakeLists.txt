penstock_layer(spool/names
  SOURCES kernel_view.cc owners.cc tree.cc tree_walk.cc
  USES penstock_spool_ledger)
