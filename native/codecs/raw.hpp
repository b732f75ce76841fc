// Pixels that are stored as plain numbers.
#pragma once

#include "base/image.hpp"

namespace tonearm {

enum class Number { uint8, int8, uint16, int16, uint32, int32, int64, float32, float64, float16 };
enum class PixelOrder { hwc, chw, hwc_bgr };

struct RawFormat {
  Number number = Number::uint8;
  PixelOrder order = PixelOrder::hwc;
};

// `channels` of zero means as many as the length implies. Numbers other than uint8 become
// float32. Interleaved uint8 is returned in place, so `bytes` must lie in a Buffer.
Image read_raw(Bytes bytes, RawFormat format, Size size, int64_t channels, Buffer &buffer);

} // namespace tonearm
