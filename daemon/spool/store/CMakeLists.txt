penstock_layer(spool/store
  SOURCES blobs.cc packs.cc retention.cc space_account.cc versions.cc
  USES penstock_spool_ledger)
