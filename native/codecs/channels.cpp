#include "codecs/channels.hpp"

namespace tonearm {
namespace {

// ITU-R 601 weights, rounded as Pillow rounds them.
uint8_t luma(const uint8_t *rgb) {
  return uint8_t((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16);
}

float luma(const float *rgb) { return 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2]; }

template <typename T> void convert(const Image &from, const Image &to) {
  const int step = from.channels, width = from.size.width;
  const bool colour = from.channels >= 3;
  for (int y = 0; y < from.size.height; ++y) {
    const T *in = from.row<T>(y);
    T *out = to.row<T>(y);
    if (to.channels == 1)
      for (int x = 0; x < width; ++x, in += step)
        out[x] = colour ? luma(in) : in[0];
    else
      for (int x = 0; x < width; ++x, in += step)
        for (int c = 0; c < 3; ++c)
          *out++ = in[colour ? c : 0];
  }
}

} // namespace

Image with_channels(const Image &image, int channels, Buffer &buffer) {
  if (image.channels == channels)
    return image;
  const Image converted = Image::in(buffer, {image.size, channels, image.depth});
  if (image.depth == Depth::uint8)
    convert<uint8_t>(image, converted);
  else
    convert<float>(image, converted);
  return converted;
}

} // namespace tonearm
