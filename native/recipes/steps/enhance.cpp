#include "recipes/steps/enhance.hpp"

#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/enhance_kernels.hpp"
#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

using Kind = step::Enhance::Kind;
using Levels = std::array<uint8_t, 256>;
using Histogram = std::array<uint32_t, 256>;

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

// `to` is packed, so whatever a kernel writes past a row is put right by the next.
template <typename Change> void change_runs(const Image &from, const Image &to, Change change) {
  for_each_run<const uint8_t>(from, [&](Bytes run, int y) { change(run, to.row(y)); });
}

int mean_gray(const Image &image) {
  uint64_t total = 0;
  for_each_run<const uint8_t>(image, [&](Bytes run, int) {
    total += image.channels == 1 ? std::accumulate(run.begin(), run.end(), uint64_t{0})
                                 : enhance_kernels().sum_grays(run);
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
  for_each_run<const uint8_t>(from, [&counts, gray = from.channels == 1](Bytes run, int) {
    for (size_t i = 0; i < run.size(); i += gray ? 1 : 3) {
      ++counts[0][run[i]];
      if (!gray)
        ++counts[1][run[i + 1]], ++counts[2][run[i + 2]];
    }
  });
  std::array<Levels, 3> levels;
  for (int c = 0; c < from.channels; ++c)
    levels[c] = choose(counts[c]);
  look_up(from, levels, to);
}

void blend_with(int base, const Image &from, float factor, const Image &to) {
  change_runs(from, to, [&](Bytes run, uint8_t *out) {
    enhance_kernels().blend_levels(run, base, factor, out);
  });
}

void saturate(const Image &from, float factor, const Image &to) {
  change_runs(from, to,
              [&](Bytes run, uint8_t *out) { enhance_kernels().saturate(run, factor, out); });
}

void turn_hue(const Image &from, double turn, const Image &to) {
  change_runs(from, to, [&](Bytes run, uint8_t *out) {
    enhance_kernels().turn_hue(run, int(turn * 255), out);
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
    return blend_with(0, from, float(amount), to);
  case Kind::contrast:
    return blend_with(mean_gray(from), from, float(amount), to);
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

void require_gray_or_rgb_bytes(const Canvas &canvas) {
  canvas.require_gray_or_rgb();
  if (canvas.shape().depth != Depth::uint8)
    throw UnsupportedRecord(FailureKind::misfit,
                            "color_jitter, hsv_jitter, grayscale, solarize, rand_augment and "
                            "trivial_augment need uint8 pixels, and these are floats");
}

} // namespace

void step::Enhance::apply(Canvas &canvas, const Regions &) const {
  require_gray_or_rgb_bytes(canvas);
  const Image result = Image::in(canvas.spare(), canvas.pixels());
  enhance(canvas.pixels(), *this, result);
  canvas.replace(result);
}

void step::Hsv::apply(Canvas &canvas, const Regions &) const {
  require_gray_or_rgb_bytes(canvas);
  const Image source = canvas.pixels(), result = Image::in(canvas.spare(), source);
  const HsvChange change{6 * (hue - std::floor(hue)), saturation, value};
  if (source.channels == 1)
    look_up(source, {levels_of([&](int level) { return float(level) * value + 0.5f; })}, result);
  else
    change_runs(source, result,
                [&](Bytes run, uint8_t *out) { enhance_kernels().change_hsv(run, change, out); });
  canvas.replace(result);
}

} // namespace tonearm
