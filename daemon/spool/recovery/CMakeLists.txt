penstock_layer(spool/recovery
  SOURCES destination.cc orphans.cc pack_recovery.cc recovery.cc
  USES penstock_spool_dispatch)
