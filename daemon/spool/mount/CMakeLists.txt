penstock_layer(spool/mount
  SOURCES destination_files.cc destination_names.cc file_calls.cc name_calls.cc node_stat.cc
  USES penstock_spool_admin)
