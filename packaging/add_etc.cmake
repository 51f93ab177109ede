# Run by cpack. This lies outside the prefix, where `cmake --install` must not write.
configure_file(${CMAKE_CURRENT_LIST_DIR}/logrotate.conf ${CPACK_TEMPORARY_DIRECTORY}/etc/logrotate.d/penstock
               COPYONLY NO_SOURCE_PERMISSIONS)
