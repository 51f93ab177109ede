penstock_layer(spool/recovery
  SOURCES orphans.cc pack_recovery.cc recovery.cc
  USES penstock_spool_dispatch)
