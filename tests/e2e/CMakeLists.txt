# The tests themselves run under pytest; see docs/testing.md.
add_library(sync_shim MODULE harness/sync_shim.cc)
set_target_properties(sync_shim PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
target_compile_options(sync_shim PRIVATE -fno-sanitize=all)
target_link_options(sync_shim PRIVATE -fno-sanitize=all)
