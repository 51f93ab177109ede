add_custom_target(fuzzers)

# penstock_fuzzer(NAME USES target...) builds NAME_fuzz.cc into the libFuzzer program NAME_fuzz.
# Without PENSTOCK_FUZZ it is only compiled, so that it cannot rot and clang-tidy sees it.
function(penstock_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  if(PENSTOCK_FUZZ)
    add_executable(${name}_fuzz ${name}_fuzz.cc)
    set_target_properties(${name}_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzz OBJECT ${name}_fuzz.cc)
  endif()
  target_link_libraries(${name}_fuzz PRIVATE ${arg_USES})
  add_dependencies(fuzzers ${name}_fuzz)
endfunction()

penstock_fuzzer(peer USES penstock_wire)
penstock_fuzzer(link USES penstock_link)

# Of the layers below it, the control layer calls only into the link. Compiling its sources here spares the
# fuzz build all the others.
penstock_fuzzer(control USES penstock_common_control penstock_library penstock_link)
target_include_directories(control_fuzz PRIVATE ../control
                                                $<TARGET_PROPERTY:penstock_control,INCLUDE_DIRECTORIES>)
if(PENSTOCK_FUZZ)
  foreach(name bench commands compare exchange get jobs metrics status wait)
    target_sources(control_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/daemon/control/${name}.cc)
  endforeach()
endif()
