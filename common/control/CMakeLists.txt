penstock_protobuf(generated_source control.proto)

penstock_layer(common/control
  SOURCES frame_socket.cc paths.cc ${generated_source}
  USES penstock_base PkgConfig::PROTOBUF)
target_include_directories(penstock_common_control SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(penstock_common_control PUBLIC PENSTOCK_VERSION="${PROJECT_VERSION}")
