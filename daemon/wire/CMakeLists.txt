penstock_protobuf(generated_source peer.proto)

penstock_layer(wire
  SOURCES decode.cc encode.cc ${generated_source}
  USES penstock_base PRIVATE PkgConfig::PROTOBUF)
target_include_directories(penstock_wire SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
