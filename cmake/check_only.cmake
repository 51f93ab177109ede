# With PENSTOCK_CHECK_ONLY, a build only checks the sources: each on its own, so that none can lean on what a
# neighbour in its unity build includes. Objects, libraries and programs are empty files.

option(PENSTOCK_CHECK_ONLY "Check each source and header on its own, and generate no code" OFF)

if(PENSTOCK_CHECK_ONLY)
  set(touch "${CMAKE_COMMAND} -E touch")
  set(CMAKE_CXX_COMPILER_LAUNCHER "")
  set(CMAKE_CXX_COMPILE_OBJECT
      "<CMAKE_CXX_COMPILER> <DEFINES> <INCLUDES> <FLAGS> -fsyntax-only <SOURCE>" "${touch} <OBJECT>")
  foreach(rule CREATE_STATIC_LIBRARY CREATE_SHARED_LIBRARY CREATE_SHARED_MODULE LINK_EXECUTABLE)
    set(CMAKE_CXX_${rule} "${touch} <TARGET>")
  endforeach()
  set(PENSTOCK_UNITY OFF)
else()
  set(PENSTOCK_UNITY ON)
endif()

# penstock_check_headers(TARGET) gives each header of the current folder a source that includes nothing else,
# unless its own source begins with it. Subfolders count too, up to those that have a CMakeLists.txt.
function(penstock_check_headers target)
  if(NOT PENSTOCK_CHECK_ONLY)
    return()
  endif()
  set(here ${CMAKE_CURRENT_SOURCE_DIR})
  file(GLOB_RECURSE headers RELATIVE ${here} *.h)
  file(GLOB_RECURSE lists RELATIVE ${here} CMakeLists.txt)
  list(REMOVE_ITEM lists CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    list(FILTER headers EXCLUDE REGEX "^${folder}/")
  endforeach()
  foreach(header IN LISTS headers)
    cmake_path(REPLACE_EXTENSION header .cc OUTPUT_VARIABLE source)
    set(first_include "")
    if(EXISTS ${here}/${source})
      file(STRINGS ${here}/${source} first_include REGEX "^#include" LIMIT_COUNT 1)
    endif()
    if(NOT first_include MATCHES "[\"/]${header}\"")
      file(CONFIGURE OUTPUT alone/${header}.cc CONTENT "#include \"${here}/${header}\"\n")
      target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cc)
    endif()
  endforeach()
endfunction()
