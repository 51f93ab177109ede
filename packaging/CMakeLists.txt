# What `cmake --install` installs, and the Debian package that `cpack` makes of it.

option(PENSTOCK_PORTABLE "Lay out the files for scripts/package, which adds the libraries that they need" OFF)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Penstock)
set(PENSTOCK_PYTHON_DIR lib/python3/dist-packages CACHE STRING "Where the Python package goes, below the prefix")
if(PENSTOCK_PORTABLE)
  # No other program may find those libraries, even if the prefix is /usr.
  set(CMAKE_INSTALL_LIBDIR lib/penstock)
  set(package_directory lib/cmake/Penstock)
  set(PENSTOCK_PYTHON_DIR share/penstock/python)
  # That of the user's compiler may be too old for the client library.
  target_link_libraries(penstock_client INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/penstock/libstdc++.so.6>)
endif()

install(TARGETS penstock penstockd)

install(TARGETS penstock_client EXPORT Penstock)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/penstock TYPE INCLUDE)
install(EXPORT Penstock NAMESPACE Penstock:: FILE PenstockConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(PenstockConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/PenstockConfigVersion.cmake DESTINATION ${package_directory})

set(systemd ${PROJECT_SOURCE_DIR}/systemd)
install(FILES ${systemd}/penstock.service ${systemd}/penstock-watch@.service DESTINATION lib/systemd/system)
install(FILES ${systemd}/sysusers.conf DESTINATION lib/sysusers.d RENAME penstock.conf)
install(FILES ${systemd}/penstock.toml ${systemd}/receive-only.conf logrotate.conf
        DESTINATION ${CMAKE_INSTALL_DATADIR}/penstock)
install(DIRECTORY examples/ DESTINATION ${CMAKE_INSTALL_DATADIR}/penstock USE_SOURCE_PERMISSIONS)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/python/penstock DESTINATION ${PENSTOCK_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)

install(FILES man/penstock.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES man/penstock.toml.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES man/penstockd.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME penstock)
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT "The Penstock project <maintainers@penstock.invalid>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "storage staging daemon with RDMA transport")
set(CPACK_PACKAGE_DESCRIPTION "Programs write into a mounted directory at local speed. The daemon pushes
the files over RDMA or TCP, and the remote daemon publishes each one whole,
after checking it.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# What no linker shows: fusermount3, rdma-core with the adapters' drivers, and the `kill` of the unit's reload.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "fuse3, libibverbs1, librdmacm1, ibverbs-providers, procps")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "logrotate, rdma-core")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian/finish.cmake)
foreach(file conffiles postinst prerm postrm triggers)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/${file})
endforeach()
include(CPack)
