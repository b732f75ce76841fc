// Bounds on what a record may ask of memory and time.
#pragma once

#include <cstdint>

namespace tonearm::limits {

// Protocol Buffers cannot hold a longer message.
constexpr uint64_t record_bytes = (uint64_t{1} << 31) - 1;
constexpr int64_t image_pixels = int64_t{1} << 28;
// Encoders write about ten, and each one costs a pass over the whole image.
constexpr int progressive_scans = 256;

} // namespace tonearm::limits
