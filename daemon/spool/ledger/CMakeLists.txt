pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.34)

penstock_layer(spool/ledger
  SOURCES alarm.cc attempt_rows.cc away_rows.cc cancellation_rows.cc changes.cc gathering_vfs.cc
          kept_file_rows.cc ledger.cc ledger_file.cc name_rows.cc node_rows.cc power_cut_marker.cc
          residue_rows.cc shrinker.cc spool_lock.cc sqlite.cc step_rows.cc transaction.cc version_rows.cc
  USES penstock_spool_api
  PRIVATE PkgConfig::SQLITE)
