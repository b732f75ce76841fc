#include "codecs/channels.hpp"

#include <algorithm>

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

template <typename From, typename To>
void copy_bands_as(const Image &from, const Image &to, int first) {
  const size_t width = from.size.width, in_step = from.channels, out_step = to.channels;
  for (int y = 0; y < from.size.height; ++y)
    for (int c = 0; c < from.channels; ++c) {
      const From *in = from.row<From>(y) + c;
      To *out = to.row<To>(y) + first + c;
      for (size_t x = 0; x < width; ++x)
        out[x * out_step] = in[x * in_step];
    }
}

template <typename T, typename Blend>
Image blended(const Image &from, Buffer &buffer, Blend blend) {
  const Image to = Image::in(buffer, {from.size, 3, from.depth});
  const int step = from.channels;
  for (int y = 0; y < from.size.height; ++y) {
    const T *in = from.row<T>(y);
    T *out = to.row<T>(y);
    for (int x = 0; x < from.size.width; ++x, in += step)
      for (int c = 0; c < 3; ++c)
        *out++ = blend(in[step == 2 ? 0 : c], in[step - 1], c);
  }
  return to;
}

template <typename From, typename To, typename Change>
Image mapped(const Image &from, Depth depth, Buffer &buffer, Change change) {
  const Image to = Image::in(buffer, {from.size, from.channels, depth});
  for (int y = 0; y < from.size.height; ++y)
    std::transform(from.row<From>(y), from.row<From>(y) + from.row_values(), to.row<To>(y), change);
  return to;
}

float on_range(float level, const PixelOptions &options) {
  return options.black + level * (options.white - options.black) / 255;
}

} // namespace

Image composited(const Image &image, const PixelOptions &options, Buffer &buffer) {
  const auto [red, green, blue] = *options.background;
  if (image.depth == Depth::uint8) {
    const int ground[] = {int(red), int(green), int(blue)};
    return blended<uint8_t>(image, buffer, [&](int value, int alpha, int c) {
      return uint8_t((value * alpha + ground[c] * (255 - alpha) + 127) / 255);
    });
  }
  const float ground[] = {on_range(red, options), on_range(green, options),
                          on_range(blue, options)};
  return blended<float>(image, buffer, [&](float value, float alpha, int c) {
    const float share = alpha / 65535;
    return value * share + ground[c] * (1 - share);
  });
}

Image widened(const Image &bytes, const PixelOptions &options, Buffer &buffer) {
  return mapped<uint8_t, float>(bytes, Depth::float32, buffer,
                                [&](uint8_t level) { return on_range(level, options); });
}

Image narrowed(const Image &floats, const PixelOptions &options, Buffer &buffer) {
  return mapped<float, uint8_t>(floats, Depth::uint8, buffer, [&](float value) {
    const float level = (value - options.black) * options.narrowing;
    return uint8_t(level > 0 ? std::min(level, 255.0f) : 0);
  });
}

void copy_bands(const Image &from, const Image &to, int first) {
  if (to.depth == Depth::uint8)
    copy_bands_as<uint8_t, uint8_t>(from, to, first);
  else if (from.depth == Depth::uint8)
    copy_bands_as<uint8_t, float>(from, to, first);
  else
    copy_bands_as<float, float>(from, to, first);
}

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
