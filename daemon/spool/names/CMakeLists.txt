penstock_layer(spool/names
  SOURCES hidden_names.cc kernel_view.cc link_target.cc owners.cc tree.cc tree_walk.cc
  USES penstock_spool_ledger)
