// A view of interleaved pixels, and the geometry that goes with it.
#pragma once

#include <algorithm>
#include <string>

#include <array>
#include <optional>

#include "base/buffer.hpp"
#include "base/bytes.hpp"
#include "base/errors.hpp"
#include "base/limits.hpp"

namespace tonearm {

// The kernels are written for as many channels as RGBA has. More bands take plain loops.
constexpr int colour_channels = 4;
constexpr int max_channels = 512;

// How stored values become an image's.
struct PixelOptions {
  bool every_band = false;
  // Whether every image gives floats. Wide numbers keep their values, and bytes span the range.
  bool every_bit = false;
  // Whether a band that is not alpha may be left out, to give gray or RGB.
  bool may_drop_bands = false;
  // Whether the EXIF orientation is applied, and targets refer to the upright image.
  bool upright = false;
  // What alpha is composited over, in levels of 255. With none, alpha is dropped.
  std::optional<std::array<float, 3>> background{};
  float black = 0, white = 255;
  // If not zero, wide numbers become bytes, as (value - black) * this, rounded down.
  float narrowing = 0;
  // Whether the set's type is an integer, so that its range says nothing of a file of floats.
  bool has_integers = false;
};

// Only a finished image has one of the last two.
enum class Depth { uint8, float32, float16, bfloat16 };

struct Size {
  int height = 0, width = 0;
  bool operator==(const Size &) const = default;
};

struct Rect {
  int top = 0, left = 0, height = 0, width = 0;

  static Rect whole(Size size) { return {0, 0, size.height, size.width}; }
  int bottom() const { return top + height; }
  int right() const { return left + width; }
  Size size() const { return {height, width}; }
  bool empty() const { return height <= 0 || width <= 0; }
  Rect moved(int down, int across) const { return {top + down, left + across, height, width}; }
  Rect relative_to(Rect outer) const { return moved(-outer.top, -outer.left); }
  Rect overlap(Rect other) const {
    const int y = std::max(top, other.top), x = std::max(left, other.left);
    return {y, x, std::min(bottom(), other.bottom()) - y, std::min(right(), other.right()) - x};
  }
  Rect joined(Rect other) const {
    const int y = std::min(top, other.top), x = std::min(left, other.left);
    return {y, x, std::max(bottom(), other.bottom()) - y, std::max(right(), other.right()) - x};
  }
  bool operator==(const Rect &) const = default;
};

struct Shape {
  Size size;
  int channels = 0;
  Depth depth = Depth::uint8;

  size_t pixel_bytes() const {
    return size_t(channels) * (depth == Depth::uint8 ? 1 : depth == Depth::float32 ? 4 : 2);
  }
  size_t row_values() const { return size_t(size.width) * channels; }
  size_t row_bytes() const { return size.width * pixel_bytes(); }
  size_t bytes() const { return size.height * row_bytes(); }
  bool operator==(const Shape &) const = default;
};

// Whatever a kernel reads lies in a Buffer, whose slack makes wide loads at its end safe.
struct Image : Shape {
  uint8_t *data = nullptr;
  size_t stride = 0;

  static Image packed(Shape shape, uint8_t *data) { return {shape, data, shape.row_bytes()}; }
  static Image in(Buffer &buffer, Shape shape) {
    return packed(shape, buffer.reserve(shape.bytes()));
  }

  Shape shape() const { return *this; }
  bool is_packed() const { return stride == row_bytes(); }
  template <typename T = uint8_t> T *row(int y) const {
    return reinterpret_cast<T *>(data + y * stride);
  }
  Image part(Rect area) const {
    return {{area.size(), channels, depth}, row(area.top) + area.left * pixel_bytes(), stride};
  }
};

inline void copy_pixels(const Image &from, const Image &to) {
  for (int y = 0; y < from.size.height; ++y)
    std::memcpy(to.row(y), from.row(y), from.row_bytes());
}

inline std::string describe(int64_t height, int64_t width) {
  return std::to_string(height) + "x" + std::to_string(width);
}

inline std::string describe(Size size) { return describe(size.height, size.width); }

// Call before allocating for a size that a record states.
inline Size checked_size(int64_t height, int64_t width) {
  if (height <= 0 || width <= 0)
    throw BadRecord(FailureKind::schema, "the image's size is given as " + describe(height, width));
  if (height > limits::image_pixels / width)
    throw BadRecord(FailureKind::over_limit,
                    "the image is " + describe(height, width) + ", " + limits::over_image_pixels());
  return {int(height), int(width)};
}

} // namespace tonearm
