# pkg-config names the Abseil libraries that Protobuf needs from version 22 on; CMake's FindProtobuf does not.
pkg_check_modules(PROTOBUF REQUIRED IMPORTED_TARGET protobuf-lite>=3.12)
find_program(PROTOC protoc REQUIRED)

# penstock_protobuf(VARIABLE FILE) compiles FILE of the current folder, and gives the source that it makes. The header
# has the path of FILE, below ${PROJECT_BINARY_DIR}/generated.
function(penstock_protobuf variable file)
  cmake_path(REMOVE_EXTENSION file OUTPUT_VARIABLE stem)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(made ${PROJECT_BINARY_DIR}/generated/${folder}/${stem}.pb)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  # Before 3.15, `optional` needs the flag. Later versions accept it.
  add_custom_command(
    OUTPUT ${made}.cc ${made}.h
    COMMAND ${PROTOC} --experimental_allow_proto3_optional --proto_path=${PROJECT_SOURCE_DIR}
            --cpp_out=${PROJECT_BINARY_DIR}/generated ${folder}/${file}
    DEPENDS ${file}
    VERBATIM)
  set_source_files_properties(${made}.cc PROPERTIES COMPILE_OPTIONS -w)
  set(${variable} ${made}.cc PARENT_SCOPE)
endfunction()
