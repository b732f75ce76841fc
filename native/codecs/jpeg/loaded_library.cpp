#include "codecs/jpeg/loaded_library.hpp"

#include <cstdio>

#include <jpeglib.h>

namespace tonearm {
namespace {

constexpr int year_of_version_2_1 = 2021;

// Nothing public gives the version, but one of the library's messages gives its year.
int copyright_year() {
  jpeg_error_mgr errors;
  jpeg_std_error(&errors);
  for (int code = 0, year; code <= errors.last_jpeg_message; ++code)
    if (std::sscanf(errors.jpeg_message_table[code], "Copyright (C) 1991-%d", &year) == 1)
      return year;
  return 0;
}

const bool is_recent = copyright_year() >= year_of_version_2_1;

} // namespace

bool libjpeg_is_recent() { return is_recent; }

} // namespace tonearm
