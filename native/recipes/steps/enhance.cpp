#include "recipes/steps/enhance.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace tonearm {
namespace {

using Kind = step::Enhance::Kind;
using Levels = std::array<uint8_t, 256>;
using Histogram = std::array<uint32_t, 256>;

int gray_of(const uint8_t *rgb) {
  return (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16;
}

// Pillow truncates.
uint8_t blend(int base, int value, float factor) {
  return uint8_t(std::clamp(int(float(base) + factor * float(value - base)), 0, 255));
}

template <typename Change> Levels levels_of(Change change) {
  Levels levels;
  for (int level = 0; level < 256; ++level)
    levels[level] = uint8_t(std::clamp(int(change(level)), 0, 255));
  return levels;
}

void look_up(const Image &from, const std::array<Levels, 3> &levels, const Image &to) {
  const size_t count = from.row_values();
  for (int y = 0; y < from.size.height; ++y) {
    const uint8_t *in = from.row(y);
    uint8_t *out = to.row(y);
    if (from.channels == 1)
      std::transform(in, in + count, out, [&](uint8_t level) { return levels[0][level]; });
    else
      for (size_t i = 0; i < count; i += 3)
        for (int c = 0; c < 3; ++c)
          out[i + c] = levels[c][in[i + c]];
  }
}

template <typename Visit> void for_each_pixel(const Image &from, const Image &to, Visit visit) {
  const int width = from.size.width, channels = from.channels;
  for (int y = 0; y < from.size.height; ++y) {
    const uint8_t *in = from.row(y);
    uint8_t *out = to.row(y);
    for (int x = 0; x < width; ++x)
      visit(in + x * channels, out + x * channels);
  }
}

int mean_gray(const Image &image) {
  uint64_t total = 0;
  for_each_pixel(image, image, [&total, gray = image.channels == 1](const uint8_t *in, uint8_t *) {
    total += gray ? *in : gray_of(in);
  });
  return int(double(total) / (double(image.size.height) * image.size.width) + 0.5);
}

Levels stretched(const Histogram &counts) {
  int low = 0, high = 255;
  while (!counts[low])
    ++low;
  while (!counts[high])
    --high;
  const double scale = high > low ? 255.0 / (high - low) : 1, shift = high > low ? -low * scale : 0;
  return levels_of([&](int level) { return level * scale + shift; });
}

Levels equalized(const Histogram &counts) {
  const uint32_t top = *std::find_if(counts.rbegin(), counts.rend(), std::identity());
  const uint32_t step = (std::accumulate(counts.begin(), counts.end(), 0u) - top) / 255;
  uint32_t below = step / 2;
  return levels_of([&](int level) {
    return step ? std::exchange(below, below + counts[level]) / step : uint32_t(level);
  });
}

void by_histogram(const Image &from, Levels (*choose)(const Histogram &), const Image &to) {
  std::array<Histogram, 3> counts{};
  for_each_pixel(from, from, [&counts, gray = from.channels == 1](const uint8_t *in, uint8_t *) {
    ++counts[0][in[0]];
    if (!gray)
      ++counts[1][in[1]], ++counts[2][in[2]];
  });
  std::array<Levels, 3> levels;
  for (int c = 0; c < from.channels; ++c)
    levels[c] = choose(counts[c]);
  look_up(from, levels, to);
}

void saturate(const Image &from, float factor, const Image &to) {
  std::array<float, 511> scaled;
  for (int difference = -255; difference <= 255; ++difference)
    scaled[difference + 255] = factor * float(difference);
  for_each_pixel(from, to, [&](const uint8_t *in, uint8_t *out) {
    const int gray = gray_of(in);
    for (int c = 0; c < 3; ++c)
      out[c] = uint8_t(std::clamp(int(float(gray) + scaled[in[c] - gray + 255]), 0, 255));
  });
}

// Through Pillow's HSV, which has a byte for each part.
void turn_hue(const Image &from, double turn, const Image &to) {
  const int shift = int(turn * 255);
  for_each_pixel(from, to, [shift](const uint8_t *in, uint8_t *out) {
    const int r = in[0], g = in[1], b = in[2], value = std::max({r, g, b});
    const int chroma = value - std::min({r, g, b}), divisor = std::max(chroma, 1);
    const int sixths = r == value   ? g - b + (g < b ? 6 * chroma : 0)
                       : g == value ? 2 * chroma + b - r
                                    : 4 * chroma + r - g;
    const int hue = 6 * uint8_t(sixths * 85 / (2 * divisor) + shift);
    const int depth = value * (chroma * 255 / std::max(value, 1)), along = hue % 255;
    const auto lowered = [&](int share) { return value - (depth * share + 32512) / 65025; };
    const int parts[] = {value, lowered(along), lowered(255), lowered(255 - along)};
    constexpr int part_of[7][3] = {{0, 3, 2}, {1, 0, 2}, {2, 0, 3}, {2, 1, 0},
                                   {3, 2, 0}, {0, 2, 1}, {0, 3, 2}};
    for (int c = 0; c < 3; ++c)
      out[c] = uint8_t(parts[part_of[hue / 255][c]]);
  });
}

// Away from a smoothed copy, in which the border is as it was.
void sharpen(const Image &from, float factor, const Image &to) {
  copy_pixels(from, to);
  const size_t side = from.channels, end = from.row_values() - side;
  for (int y = 1; y + 1 < from.size.height; ++y) {
    const uint8_t *above = from.row(y - 1), *row = from.row(y), *below = from.row(y + 1);
    uint8_t *__restrict out = to.row(y);
    for (size_t i = side; i < end; ++i) {
      const auto three = [&](const uint8_t *in) { return in[i - side] + in[i] + in[i + side]; };
      const uint16_t sum = uint16_t(three(above) + three(row) + three(below) + 4 * row[i] + 6);
      out[i] = blend(sum / 13, row[i], factor);
    }
  }
}

// `from` holds gray or RGB bytes, and `to` has the same shape.
void enhance(const Image &from, step::Enhance change, const Image &to) {
  const double amount = change.amount;
  const auto alike = [&](auto formula) {
    const Levels levels = levels_of(formula);
    look_up(from, {levels, levels, levels}, to);
  };
  switch (change.kind) {
  case Kind::brightness:
    return alike([&](int level) { return blend(0, level, float(amount)); });
  case Kind::contrast:
    return alike([&, mean = mean_gray(from)](int v) { return blend(mean, v, float(amount)); });
  case Kind::colour:
    return from.channels == 1 ? copy_pixels(from, to) : saturate(from, float(amount), to);
  case Kind::hue:
    return from.channels == 1 ? copy_pixels(from, to) : turn_hue(from, amount, to);
  case Kind::sharpness:
    return sharpen(from, float(amount), to);
  case Kind::posterize:
    return alike([&](int level) { return level & (0xFF00 >> int(amount)); });
  case Kind::solarize:
    return alike([&](int level) { return level < amount ? level : 255 - level; });
  case Kind::lift_shadows:
    return alike([&](int level) { return level < 128 ? level + amount : level; });
  case Kind::autocontrast:
    return by_histogram(from, stretched, to);
  case Kind::equalize:
    return by_histogram(from, equalized, to);
  }
}

} // namespace

void step::Enhance::apply(Canvas &canvas, const Regions &) const {
  canvas.require_gray_or_rgb();
  if (canvas.shape().depth != Depth::uint8)
    throw UnsupportedRecord(
        FailureKind::misfit,
        "color_jitter, grayscale, solarize, rand_augment and trivial_augment need uint8 "
        "pixels, and these are floats");
  const Image result = Image::in(canvas.spare(), canvas.pixels());
  enhance(canvas.pixels(), *this, result);
  canvas.replace(result);
}

} // namespace tonearm
