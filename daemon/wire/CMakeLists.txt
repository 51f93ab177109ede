find_package(Protobuf REQUIRED)
protobuf_generate_cpp(generated_source generated_header peer.proto)
set_source_files_properties(${generated_source} PROPERTIES COMPILE_OPTIONS -w)

penstock_layer(wire
  SOURCES decode.cc encode.cc ${generated_source}
  USES penstock_base PRIVATE protobuf::libprotobuf-lite)
target_include_directories(penstock_wire SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
