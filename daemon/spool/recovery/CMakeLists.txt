penstock_layer(spool/recovery
  SOURCES orphans.cc recovery.cc
  USES penstock_spool_dispatch)
