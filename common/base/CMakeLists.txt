find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tl-expected REQUIRED)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)

penstock_layer(base
  SOURCES buffer_pool.cc capabilities.cc clock.cc crash_point.cc detached.cc digest.cc event_loop.cc fd.cc
          file_hasher.cc file_system_kind.cc log.cc loop_thread.cc memory_file.cc mutex.cc name_sync.cc numa.cc
          page_cache.cc path.cc quantities.cc result.cc runtime.cc sparse.cc suggestion.cc summer.cc sums.cc text.cc thread_pool.cc units.cc
  USES fmt::fmt tl::expected Threads::Threads
  PRIVATE spdlog::spdlog OpenSSL::Crypto PkgConfig::ISAL PkgConfig::NUMA PkgConfig::XXHASH)

# Where xxHash was built with its dispatcher, AVX2 or AVX-512 code is picked at run time.
include(CheckLibraryExists)
check_library_exists(xxhash XXH3_128bits_update_dispatch "${XXHASH_LIBDIR}" PENSTOCK_XXH_DISPATCH)
if(PENSTOCK_XXH_DISPATCH)
  set_source_files_properties(digest.cc PROPERTIES COMPILE_DEFINITIONS PENSTOCK_XXH_DISPATCH)
endif()
