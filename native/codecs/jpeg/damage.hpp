// What makes a JPEG damaged. That depends only on its bytes: every scan is checked to its end,
// whichever window is wanted and whichever decoder gives the pixels.
#pragma once

#include <cstdio>

#include <jpeglib.h>

#include "base/errors.hpp"

namespace tonearm {

enum class ScanFault {
  none,
  // A run of zeros passes the end of a baseline block, which libjpeg's decoder takes without harm.
  spare_zeros,
  ran_out,
  unknown_code,
  overfull_block,
  beyond_band,
  blocks_left_over,
};

inline bool is_damage(ScanFault fault) { return fault > ScanFault::spare_zeros; }
// Throws BadRecord if is_damage().
void require_no_damage(ScanFault fault);

BadRecord undecodable_jpeg(FailureKind kind, const char *reason);

// These two are about the message that libjpeg has just raised.
FailureKind kind_of_error(const jpeg_decompress_struct &handle);
bool warning_means_damage(const jpeg_decompress_struct &handle);

} // namespace tonearm
