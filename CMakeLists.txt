cmake_minimum_required(VERSION 3.18...3.30)
project(tonearm LANGUAGES CXX)

include(cmake/pixels.cmake)
include(cmake/core.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_native PRIVATE core)
install(TARGETS _native LIBRARY DESTINATION tonearm)
