#include "recipes/steps/blur.hpp"

#include <cmath>

#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

// The weights from the middle outwards. Those too small to show in a float are left out.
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

} // namespace

void step::Blur::apply(Canvas &canvas, const Regions &) const {
  const Image source = canvas.settle(), result = Image::in(canvas.spare(), source);
  if (source.depth == Depth::uint8)
    blur_as<uint8_t>(source, *this, result, canvas.scratch());
  else
    blur_as<float>(source, *this, result, canvas.scratch());
  canvas.replace(result);
}

} // namespace tonearm
