# The target `pixels`: the part of the core that needs no library.
set(native ${CMAKE_CURRENT_LIST_DIR}/../native)
file(GLOB_RECURSE pixel_sources CONFIGURE_DEPENDS ${native}/base/*.cpp ${native}/kernels/*.cpp ${native}/recipes/*.cpp)
list(REMOVE_ITEM pixel_sources ${native}/recipes/plan.cpp)
list(APPEND pixel_sources ${native}/codecs/exif.cpp ${native}/records/crc32c.cpp)

option(TONEARM_WERROR "Treat compiler warnings as errors" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# Most of a file's compile time goes to its headers, so each folder is compiled as one file. The
# hottest loops stay apart, where no neighbour changes their inlining. ccache does better without this.
function(compile_by_folder target)
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "/native/(kernels|codecs/jpeg)/")
  foreach(source ${sources})
    string(REGEX MATCH "([^/]+)/[^/]+$" _ ${source})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endforeach()
endfunction()

add_library(pixels STATIC ${pixel_sources})
target_include_directories(pixels PUBLIC ${native})
# Fused multiply-adds would round differently on different machines.
target_compile_options(pixels PUBLIC -ffp-contract=off -fno-trapping-math -fno-math-errno -Wall -Wextra
                                     $<$<BOOL:${TONEARM_WERROR}>:-Werror>)
compile_by_folder(pixels)
