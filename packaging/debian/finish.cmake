# Run by cpack, for what Debian's policy asks beyond `cmake --install`, which must not write outside its prefix.
set(root ${CPACK_TEMPORARY_DIRECTORY})
configure_file(${CMAKE_CURRENT_LIST_DIR}/../logrotate.conf ${root}/etc/logrotate.d/penstock
               COPYONLY NO_SOURCE_PERMISSIONS)

string(TIMESTAMP today "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${root}/usr/share/doc/penstock/changelog
     "penstock (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium\n\n"
     "  * Built from the project's repository, whose history lists the changes.\n\n"
     " -- ${CPACK_PACKAGE_CONTACT}  ${today}\n")
file(GLOB pages ${root}/usr/share/man/*/*)
execute_process(COMMAND gzip -9n ${pages} ${root}/usr/share/doc/penstock/changelog COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND chmod -R u=rwX,go=rX ${root} COMMAND_ERROR_IS_FATAL ANY)
