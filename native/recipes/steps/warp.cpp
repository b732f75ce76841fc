#include "recipes/steps/warp.hpp"

#include <cmath>

#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

// Four channels of one pixel. Lanes beyond its last spill into the next pixel, or into the Buffer's
// slack.
using Floats = float __attribute__((vector_size(16)));
using Words = int32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(16)));
using ByteVector = uint8_t __attribute__((vector_size(16)));

Floats widened(const float *pixel) {
  return load<Floats>(reinterpret_cast<const uint8_t *>(pixel));
}
Floats widened(const uint8_t *pixel) {
#if __has_builtin(__builtin_shufflevector)
  const ByteVector bytes = ByteVector(Words{load<int32_t>(pixel)});
  const Shorts shorts = Shorts(__builtin_shufflevector(bytes, ByteVector{}, 0, 16, 1, 17, 2, 18, 3,
                                                       19, 4, 20, 5, 21, 6, 22, 7, 23));
  return __builtin_convertvector(
      Words(__builtin_shufflevector(shorts, Shorts{}, 0, 8, 1, 9, 2, 10, 3, 11)), Floats);
#else
  return Floats{float(pixel[0]), float(pixel[1]), float(pixel[2]), float(pixel[3])};
#endif
}
void store(Floats values, float *pixel) { std::memcpy(pixel, &values, sizeof values); }
void store(Floats values, uint8_t *pixel) {
  const Words levels = __builtin_convertvector(values, Words);
  for (int k = 0; k < colour_channels; ++k)
    pixel[k] = uint8_t(levels[k]);
}

// As Pillow does: a pixel is filled if its centre falls outside, and blends are truncated.
// `known_channels` is zero for an image of many bands.
template <typename T, int known_channels>
void warp_as(const Image &from, const step::Warp &warp, const Image &to) {
  const int channels = known_channels ? known_channels : from.channels;
  const auto [a, b, c, d, e, f] = warp.matrix;
  const auto [height, width] = from.size;
  for (int y = 0; y < height; ++y) {
    T *out = to.row<T>(y);
    const double row_x = b * (y + 0.5) + c, row_y = e * (y + 0.5) + f;
    for (int x = 0; x < width; ++x, out += channels) {
      const double across = a * (x + 0.5) + row_x, down = d * (x + 0.5) + row_y;
      if (!(across >= 0 && across < width && down >= 0 && down < height)) {
        for (int k = 0; k < channels; ++k)
          out[k] = stored<T>(warp.fill[k], 0.5f);
      } else if (!warp.bilinear) {
        std::copy_n(from.row<T>(int(down)) + int(across) * channels, channels, out);
      } else {
        const int right = int(across + 0.5), lower = int(down + 0.5);
        const float dx = float(across + 0.5 - right), dy = float(down + 0.5 - lower);
        const T *above = from.row<T>(std::max(lower - 1, 0));
        const T *below = from.row<T>(std::min(lower, height - 1));
        const int near = std::max(right - 1, 0) * channels;
        const int far = std::min(right, width - 1) * channels;
        const auto along = [&](const T *row) {
          const Floats first = widened(row + near);
          return first + (widened(row + far) - first) * dx;
        };
        for (int k = 0; k < channels; k += colour_channels) {
          const Floats upper = along(above + k);
          store(upper + (along(below + k) - upper) * dy, out + k);
        }
      }
    }
  }
}

template <typename T> void warp_as(const Image &from, const step::Warp &warp, const Image &to) {
  constexpr decltype(&warp_as<T, 1>) by_channels[] = {warp_as<T, 0>, warp_as<T, 1>, warp_as<T, 2>,
                                                      warp_as<T, 3>, warp_as<T, 4>};
  by_channels[from.channels > colour_channels ? 0 : from.channels](from, warp, to);
}

} // namespace

void step::Warp::apply(Canvas &canvas, const Regions &) const {
  const Image source = canvas.toned_pixels(), result = Image::in(canvas.spare(), source);
  if (source.depth == Depth::uint8)
    warp_as<uint8_t>(source, *this, result);
  else
    warp_as<float>(source, *this, result);
  canvas.replace(result);
}

} // namespace tonearm
