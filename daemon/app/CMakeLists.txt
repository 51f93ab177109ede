pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

penstock_layer(app
  SOURCES daemon.cc doctor.cc mount_service.cc one_off.cc probe.cc spool_register.cc stall_detector.cc summary_cache.cc
          supervisor.cc
  USES penstock_config penstock_control penstock_fuse
  PRIVATE penstock_direct PkgConfig::SYSTEMD)

add_executable(penstockd main.cc)
target_link_libraries(penstockd PRIVATE penstock_app)
