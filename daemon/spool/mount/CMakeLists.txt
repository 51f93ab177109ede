penstock_layer(spool/mount
  SOURCES file_calls.cc name_calls.cc node_stat.cc
  USES penstock_spool_admin)
