find_package(GTest REQUIRED)
include(GoogleTest)

# penstock_test(NAME SOURCES file... USES target...) builds the GoogleTest program NAME_test.
# Test code is not optimised and is compiled as one unit: parsing GoogleTest dominates its build time.
function(penstock_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin
                                                UNITY_BUILD ${PENSTOCK_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} penstock_support GTest::gtest_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(support)
add_subdirectory(base)
add_subdirectory(control)
add_subdirectory(e2e)
add_subdirectory(link)
add_subdirectory(simulation)
add_subdirectory(spool)
add_subdirectory(fuzz)
add_subdirectory(transfer)
