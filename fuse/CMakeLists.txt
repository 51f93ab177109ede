pkg_check_modules(FUSE3 REQUIRED IMPORTED_TARGET fuse3>=3.10)

penstock_layer(fuse
  SOURCES file_operations.cc kernel_cache.cc mount.cc mount_point.cc name_operations.cc paths_in_use.cc
          process.cc server.cc request.cc request_buffer.cc waiting_room.cc
  USES penstock_spool
  PRIVATE PkgConfig::FUSE3)
# Nothing newer than libfuse 3.10, which RHEL 9 ships.
target_compile_definitions(penstock_fuse PRIVATE FUSE_USE_VERSION=35)
