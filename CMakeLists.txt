cmake_minimum_required(VERSION 3.18...3.30)
project(tonearm LANGUAGES CXX)

include(cmake/pixels.cmake)
include(cmake/core.cmake)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# The stable ABI applies from Python 3.12, when pyproject.toml's wheel.py-api asks for it.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_native PRIVATE core)
compile_by_folder(_native)
install(TARGETS _native LIBRARY DESTINATION tonearm)
