// Pixels that are stored as plain numbers.
#pragma once

#include "base/halves.hpp"
#include "base/image.hpp"

namespace tonearm {

enum class Number { uint8, int8, uint16, int16, uint32, int32, int64, float32, float64, float16 };
enum class PixelOrder { hwc, chw, hwc_bgr };

// Calls `function` with a value of the type that `number` names.
template <typename Function> auto with_type(Number number, Function function) {
  switch (number) {
  case Number::uint8:
    return function(uint8_t{});
  case Number::int8:
    return function(int8_t{});
  case Number::uint16:
    return function(uint16_t{});
  case Number::int16:
    return function(int16_t{});
  case Number::uint32:
    return function(uint32_t{});
  case Number::int32:
    return function(int32_t{});
  case Number::int64:
    return function(int64_t{});
  case Number::float32:
    return function(float{});
  case Number::float64:
    return function(double{});
  case Number::float16:
    break;
  }
  return function(Half{});
}

inline size_t bytes_of(Number number) {
  return with_type(number, [](auto value) { return sizeof(value); });
}

struct RawFormat {
  Number number = Number::uint8;
  PixelOrder order = PixelOrder::hwc;
  // Whether the last of two or four bands is transparency.
  bool has_alpha = false;
};

struct RawImage {
  Bytes bytes;
  RawFormat format;
  Size size;
  // Zero means as many as the length implies.
  int64_t channels = 0;
};

// Throws unless the length is that of an image of this size.
int checked_channels(const RawImage &input);

// All other types become float32. Interleaved uint8 is returned in place, so the bytes must lie in
// a Buffer.
Image read_raw(const RawImage &input, Buffer &buffer);

} // namespace tonearm
