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

# Half of a file's compile time goes to these headers. ccache does better without this.
function(precompile_headers target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <atomic> <chrono> <cmath>
      <functional> <map> <memory> <mutex> <optional> <span> <string> <variant> <vector>)
  endif()
endfunction()

add_library(pixels STATIC ${pixel_sources})
target_include_directories(pixels PUBLIC ${native})
# Fused multiply-adds would round differently on different machines.
target_compile_options(pixels PUBLIC -ffp-contract=off -fno-trapping-math -fno-math-errno -Wall -Wextra
                                     $<$<BOOL:${TONEARM_WERROR}>:-Werror>)
precompile_headers(pixels)
