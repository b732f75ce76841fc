# Finds the codec libraries as the target `codecs`, or says which packages to install.
include(CheckCXXSourceCompiles)

set(missing "")
macro(report_missing library debian fedora homebrew)
  string(APPEND missing "  ${library}: apt install ${debian} | dnf install ${fedora} | brew install ${homebrew}\n")
endmacro()

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  report_missing(zlib zlib1g-dev zlib-devel zlib)
endif()

find_package(PNG QUIET)
if(NOT PNG_FOUND)
  report_missing(libpng libpng-dev libpng-devel libpng)
endif()

find_package(JPEG QUIET)
if(JPEG_FOUND)
  # The original libjpeg cannot decode a window, and early libjpeg-turbo does it wrongly.
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_source_compiles("
    #include <cstdio>
    #include <jpeglib.h>
    static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000);
    int main() { return jpeg_skip_scanlines(nullptr, 0); }" HAVE_JPEG_TURBO)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
if(NOT JPEG_FOUND OR NOT HAVE_JPEG_TURBO)
  unset(HAVE_JPEG_TURBO CACHE)
  report_missing("libjpeg-turbo 2.1 or later" libjpeg-dev libjpeg-turbo-devel jpeg-turbo)
endif()

find_path(WEBP_INCLUDE_DIR webp/decode.h)
find_library(WEBP_LIBRARY webp)
if(NOT WEBP_INCLUDE_DIR OR NOT WEBP_LIBRARY)
  report_missing(libwebp libwebp-dev libwebp-devel webp)
endif()

if(missing)
  message(FATAL_ERROR "tonearm needs these libraries and their headers:\n${missing}")
endif()

add_library(codecs INTERFACE)
target_link_libraries(codecs INTERFACE JPEG::JPEG PNG::PNG ZLIB::ZLIB ${WEBP_LIBRARY})
target_include_directories(codecs SYSTEM INTERFACE ${WEBP_INCLUDE_DIR})

find_path(DEFLATE_INCLUDE_DIR libdeflate.h)
find_library(DEFLATE_LIBRARY deflate)
if(TONEARM_LIBDEFLATE AND DEFLATE_INCLUDE_DIR AND DEFLATE_LIBRARY)
  target_include_directories(codecs SYSTEM INTERFACE ${DEFLATE_INCLUDE_DIR})
  target_link_libraries(codecs INTERFACE ${DEFLATE_LIBRARY})
  target_compile_definitions(codecs INTERFACE TONEARM_LIBDEFLATE)
endif()
