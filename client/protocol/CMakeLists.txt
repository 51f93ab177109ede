find_package(Protobuf REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated/control)
file(MAKE_DIRECTORY ${generated}/protocol)
add_custom_command(
  OUTPUT ${generated}/protocol/control.pb.cc ${generated}/protocol/control.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/client --cpp_out=${generated} protocol/control.proto
  DEPENDS control.proto
  VERBATIM)
set_source_files_properties(${generated}/protocol/control.pb.cc PROPERTIES COMPILE_OPTIONS -w)

penstock_layer(protocol
  SOURCES channel.cc paths.cc quantities.cc suggestion.cc ${generated}/protocol/control.pb.cc
  USES penstock_base protobuf::libprotobuf-lite)
target_include_directories(penstock_protocol SYSTEM PUBLIC ${generated})
target_compile_definitions(penstock_protocol PUBLIC PENSTOCK_VERSION="${PROJECT_VERSION}")
