pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing)

penstock_layer(disk
  SOURCES engine.cc isolated_engine.cc measure.cc reread.cc uring_engine.cc workers.cc
  USES penstock_base
  PRIVATE PkgConfig::URING)
