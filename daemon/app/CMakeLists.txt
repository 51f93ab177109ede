penstock_layer(app
  SOURCES daemon.cc doctor.cc durability.cc mount_service.cc node_checks.cc one_off.cc probe.cc service_manager.cc
          spool_register.cc stall_detector.cc summary_cache.cc supervisor.cc
  USES penstock_config penstock_control penstock_fuse
  PRIVATE penstock_direct)

add_executable(penstockd main.cc)
target_link_libraries(penstockd PRIVATE penstock_app)
