cmake_minimum_required(VERSION 3.18...3.30)
project(tonearm LANGUAGES CXX)

option(TONEARM_WERROR "Treat compiler warnings as errors" OFF)
option(TONEARM_LIBDEFLATE "Inflate PNG data with libdeflate if it is installed" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

include(cmake/codecs.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The core knows nothing of Python.
file(GLOB core_sources CONFIGURE_DEPENDS native/*/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/native/bindings/[^/]*$")
add_library(core STATIC ${core_sources})
set_target_properties(core PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(core PUBLIC native)
target_link_libraries(core PUBLIC codecs)
# Fused multiply-adds would round differently on different machines.
target_compile_options(core PUBLIC -ffp-contract=off -fno-trapping-math -fno-math-errno -Wall -Wextra
                                   $<$<BOOL:${TONEARM_WERROR}>:-Werror>)

file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_native PRIVATE core)
install(TARGETS _native LIBRARY DESTINATION tonearm)
