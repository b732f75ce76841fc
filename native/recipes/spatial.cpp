#include "recipes/spatial.hpp"

#include <cmath>

#include "base/random.hpp"

namespace tonearm {
namespace {

template <typename T> T stored(float value, float rounding) {
  if constexpr (std::is_same_v<T, uint8_t>)
    return uint8_t(std::clamp(value + rounding, 0.0f, 255.0f));
  else
    return value;
}

// One pixel. Lanes beyond its channels spill into the next pixel, or into the Buffer's slack.
using Floats = float __attribute__((vector_size(16)));
using Words = int32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(16)));
using Levels = uint8_t __attribute__((vector_size(16)));

Floats widened(const float *pixel) {
  return load<Floats>(reinterpret_cast<const uint8_t *>(pixel));
}
Floats widened(const uint8_t *pixel) {
#if __has_builtin(__builtin_shufflevector)
  const Levels bytes = Levels(Words{load<int32_t>(pixel)});
  const Shorts shorts = Shorts(__builtin_shufflevector(bytes, Levels{}, 0, 16, 1, 17, 2, 18, 3, 19,
                                                       4, 20, 5, 21, 6, 22, 7, 23));
  return __builtin_convertvector(
      Words(__builtin_shufflevector(shorts, Shorts{}, 0, 8, 1, 9, 2, 10, 3, 11)), Floats);
#else
  return Floats{float(pixel[0]), float(pixel[1]), float(pixel[2]), float(pixel[3])};
#endif
}
void store(Floats values, float *pixel) { std::memcpy(pixel, &values, sizeof values); }
void store(Floats values, uint8_t *pixel) {
  const Words levels = __builtin_convertvector(values, Words);
  for (int k = 0; k < max_channels; ++k)
    pixel[k] = uint8_t(levels[k]);
}

// As Pillow does: a pixel is filled if its centre falls outside, and blends are truncated.
template <typename T, int channels>
void warp_as(const Image &from, const step::Warp &warp, const Image &to) {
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
        const Floats upper = along(above);
        store(upper + (along(below) - upper) * dy, out);
      }
    }
  }
}

template <typename T> void warp_as(const Image &from, const step::Warp &warp, const Image &to) {
  constexpr decltype(&warp_as<T, 1>) by_channels[] = {warp_as<T, 1>, warp_as<T, 2>, warp_as<T, 3>,
                                                      warp_as<T, 4>};
  by_channels[from.channels - 1](from, warp, to);
}

// From the middle outwards, without the tail that is too faint to show in a float.
std::vector<float> gaussian_weights(step::Blur blur) {
  std::vector<double> bell;
  double total = -1;
  for (int distance = 0; distance <= blur.radius; ++distance) {
    const double height = std::exp(-0.5 * std::pow(distance / blur.sigma, 2));
    if (height < 1e-7)
      break;
    total += 2 * bell.emplace_back(height);
  }
  std::vector<float> weights;
  for (const double height : bell)
    weights.push_back(float(height / total));
  return weights;
}

int reflected(int position, int length) {
  const int period = std::max(2 * (length - 1), 1), within = std::abs(position) % period;
  return within < length ? within : period - within;
}

// `line(k)` is the line that lies k steps away.
template <typename Line>
void weigh(std::span<const float> weights, Line line, size_t count, float *__restrict out) {
  const auto *middle = line(0);
  for (size_t i = 0; i < count; ++i)
    out[i] = weights[0] * float(middle[i]);
  for (int k = 1; k < int(weights.size()); ++k) {
    const auto *before = line(-k), *after = line(k);
    const float weight = weights[k];
    for (size_t i = 0; i < count; ++i)
      out[i] += weight * float(before[i] + after[i]);
  }
}

template <typename T>
void blur_as(const Image &from, step::Blur blur, const Image &to, Buffer &scratch) {
  const std::vector<float> weights = gaussian_weights(blur);
  const int radius = int(weights.size()) - 1, channels = from.channels, width = from.size.width;
  const size_t count = from.row_values(), margin = size_t(radius) * channels;
  float *sums = reinterpret_cast<float *>(scratch.reserve(2 * (count + margin) * sizeof(float)));
  float *padded = sums + count + margin;
  for (int y = 0; y < from.size.height; ++y) {
    weigh(
        weights, [&](int k) { return from.row<T>(reflected(y + k, from.size.height)); }, count,
        padded);
    for (int k = 1; k <= radius; ++k)
      for (const int x : {-k, width - 1 + k})
        std::copy_n(padded + reflected(x, width) * channels, channels, padded + x * channels);
    weigh(weights, [&](int k) { return padded + k * channels; }, count, sums);
    std::transform(sums, sums + count, to.row<T>(y),
                   [](float sum) { return stored<T>(sum, 0.5f); });
  }
}

constexpr int noise_bits = 12;

// Evenly spaced quantiles of the normal distribution: a look-up is far cheaper than a draw.
const std::array<float, 1 << noise_bits> &normal_quantiles() {
  static const auto quantiles = [] {
    std::array<float, 1 << noise_bits> table;
    for (size_t i = 0; i < table.size(); ++i) {
      double low = -8, high = 8;
      for (int halving = 0; halving < 24; ++halving) {
        const double middle = (low + high) / 2;
        (std::erfc(-middle / std::sqrt(2.0)) / 2 * table.size() < i + 0.5 ? low : high) = middle;
      }
      table[i] = float(low);
    }
    return table;
  }();
  return quantiles;
}

template <typename T> void erase_as(const Image &box, const step::Erase &erase) {
  Random random(erase.noise.value_or(0));
  const auto &quantiles = normal_quantiles();
  for (int y = 0; y < box.size.height; ++y)
    for (T &value : std::span(box.row<T>(y), box.row_values()))
      if (!erase.noise)
        value = stored<T>(erase.value, 0.5f);
      else if constexpr (std::is_same_v<T, uint8_t>)
        value = uint8_t(random.bits());
      else
        value = quantiles[random.bits() >> (64 - noise_bits)];
}

} // namespace

void warp(const Image &from, const step::Warp &warp, const Image &to) {
  from.depth == Depth::uint8 ? warp_as<uint8_t>(from, warp, to) : warp_as<float>(from, warp, to);
}

void blur(const Image &from, step::Blur blur, const Image &to, Buffer &scratch) {
  (from.depth == Depth::uint8 ? blur_as<uint8_t> : blur_as<float>)(from, blur, to, scratch);
}

void erase(const Image &image, const step::Erase &erase) {
  (image.depth == Depth::uint8 ? erase_as<uint8_t> : erase_as<float>)(image.part(erase.box), erase);
}

} // namespace tonearm
