penstock_layer(library
  SOURCES call.cc client.cc comparer.cc copy_plan.cc direct_sender.cc exclusions.cc gateway.cc get.cc get_file.cc
          get_part.cc get_sources.cc local_sums.cc mounts.cc name_writers.cc own_writers.cc put.cc put_failures.cc
          put_input.cc put_names.cc put_order.cc put_plan.cc put_tally.cc put_sources.cc put_stream.cc put_walk.cc
          source_remover.cc watch.cc watch_names.cc watched_tree.cc writers.cc
  PRIVATE penstock_common_control)
target_include_directories(penstock_library PUBLIC ${PROJECT_SOURCE_DIR}/include)

# What is installed: the same code as a shared library that exports only what include/penstock declares, so
# that programs which link it need none of our dependencies' headers.
add_library(penstock_client SHARED $<TARGET_OBJECTS:penstock_library>)
target_link_libraries(penstock_client PRIVATE penstock_common_control)
target_include_directories(penstock_client INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                     $<INSTALL_INTERFACE:include>)
target_compile_features(penstock_client INTERFACE cxx_std_17)
target_link_options(penstock_client PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(penstock_client PROPERTIES
  OUTPUT_NAME penstock EXPORT_NAME client VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(Penstock::client ALIAS penstock_client)
