find_package(Protobuf REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated/control)
file(MAKE_DIRECTORY ${generated}/common/control)
add_custom_command(
  OUTPUT ${generated}/common/control/control.pb.cc ${generated}/common/control/control.pb.h
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated} common/control/control.proto
  DEPENDS control.proto
  VERBATIM)
set_source_files_properties(${generated}/common/control/control.pb.cc PROPERTIES COMPILE_OPTIONS -w)

penstock_layer(common/control
  SOURCES frame_socket.cc paths.cc ${generated}/common/control/control.pb.cc
  USES penstock_base protobuf::libprotobuf-lite)
target_include_directories(penstock_common_control SYSTEM PUBLIC ${generated})
target_compile_definitions(penstock_common_control PUBLIC PENSTOCK_VERSION="${PROJECT_VERSION}")
