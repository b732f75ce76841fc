# The target `core`: all of the C++ that knows nothing of Python. Include pixels.cmake first.
option(TONEARM_LIBDEFLATE "Inflate PNG data with libdeflate if it is installed" ON)
include(${CMAKE_CURRENT_LIST_DIR}/codecs.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${native}/*.cpp)
file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS ${native}/bindings/*.cpp)
list(REMOVE_ITEM core_sources ${pixel_sources} ${binding_sources})
add_library(core STATIC ${core_sources})
target_link_libraries(core PUBLIC pixels codecs)
# Packing the lanes' states into vectors makes these loops several times slower.
set_source_files_properties(${native}/codecs/jpeg/block_skipper.cpp ${native}/codecs/jpeg/coefficients.cpp
                            PROPERTIES COMPILE_OPTIONS "-fno-tree-vectorize;-fno-tree-slp-vectorize")
compile_by_folder(core)
