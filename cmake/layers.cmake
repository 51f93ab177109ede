# penstock_include_root(VARIABLE NAME FOLDER) gives a directory in which only FOLDER is found, as NAME.
function(penstock_include_root variable name folder)
  string(REPLACE / _ flat_name ${name})
  set(root ${PROJECT_BINARY_DIR}/layers/penstock_${flat_name})
  cmake_path(GET name PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${folder} ${root}/${name} SYMBOLIC)
  set(${variable} ${root} PARENT_SCOPE)
endfunction()

# penstock_layer(NAME SOURCES file... [USES target...] [PRIVATE target...])
#
# Makes the current folder the static library penstock_NAME, whose headers are included as "NAME/file.h".
# A slash in NAME becomes an underscore in the library's name.
# Its include path holds nothing but a link to this folder, so a layer can include only the layers it names.
# Sources are compiled in a few large units, because parsing headers takes most of the time of a small one; so
# names in anonymous namespaces must differ within a layer.
function(penstock_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PRIVATE")
  string(REPLACE / _ target penstock_${name})
  penstock_include_root(include_root ${name} ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(${target} STATIC ${arg_SOURCES})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PENSTOCK_UNITY} UNITY_BUILD_BATCH_SIZE 16)
  target_include_directories(${target} PUBLIC ${include_root})
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE})
  penstock_check_headers(${target})
endfunction()
