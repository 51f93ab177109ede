penstock_include_root(api_root spool/api ${CMAKE_CURRENT_SOURCE_DIR}/api)
add_library(penstock_spool_api INTERFACE)
target_include_directories(penstock_spool_api INTERFACE ${api_root})
target_link_libraries(penstock_spool_api INTERFACE penstock_base)

# Each folder uses only those before it.
add_subdirectory(source)
add_subdirectory(ledger)
add_subdirectory(names)
add_subdirectory(store)
add_subdirectory(queue)
add_subdirectory(order)
add_subdirectory(dispatch)
add_subdirectory(content)
add_subdirectory(view)
add_subdirectory(admin)
add_subdirectory(mount)
add_subdirectory(recovery)

# Whoever links this sees the headers of api/ and no others.
add_library(penstock_spool STATIC spool.cc)
target_link_libraries(penstock_spool PUBLIC penstock_spool_api PRIVATE penstock_spool_mount penstock_spool_recovery)
penstock_check_headers(penstock_spool)
