#include "recipes/steps/blur.hpp"

#include <cmath>

#include "kernels/enhance_kernels.hpp"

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

void blur_down(const uint8_t *const *middle, std::span<const float> weights, std::span<float> out) {
  enhance_kernels().blur_down(middle, weights, out);
}

void blur_down(const float *const *middle, std::span<const float> weights, std::span<float> out) {
  weigh(weights, [&](int k) { return middle[k]; }, out.size(), out.data());
}

void blur_across(const float *row, int step, std::span<const float> weights,
                 std::span<uint8_t> out) {
  enhance_kernels().blur_across(row, step, weights, out);
}

void blur_across(const float *row, int step, std::span<const float> weights, std::span<float> out) {
  weigh(weights, [&](int k) { return row + k * step; }, out.size(), out.data());
}

template <typename T>
void blur_as(const Image &from, step::Blur blur, const Image &to, Buffer &scratch) {
  const std::vector<float> weights = gaussian_weights(blur);
  const auto [height, width] = from.size;
  const int radius = int(weights.size()) - 1, channels = from.channels;
  std::vector<const T *> rows;
  for (int y = -radius; y < height + radius; ++y)
    rows.push_back(from.row<T>(reflected(y, height)));
  // The values beyond the sides of a row, and those that they reflect.
  std::vector<std::pair<int, int>> mirrored;
  for (int k = 1; k <= radius; ++k)
    for (const int x : {-k, width - 1 + k})
      for (int c = 0; c < channels; ++c)
        mirrored.emplace_back(x * channels + c, reflected(x, width) * channels + c);

  const size_t count = from.row_values(), margin = size_t(radius) * channels;
  const size_t padded = count + 2 * margin + EnhanceKernels::spare_values;
  float *const start = reinterpret_cast<float *>(scratch.reserve(padded * sizeof(float)));
  // Old contents could read as numbers that are slow to multiply.
  std::fill_n(start, padded, 0);
  float *const sums = start + margin;
  for (int y = 0; y < height; ++y) {
    blur_down(&rows[y + radius], weights, {sums, count});
    for (const auto &[beyond, within] : mirrored)
      sums[beyond] = sums[within];
    blur_across(sums, channels, weights, std::span(to.row<T>(y), count));
  }
}

} // namespace

void step::Blur::apply(Canvas &canvas, const Regions &) const {
  const Image source = canvas.toned_pixels(), result = Image::in(canvas.spare(), source);
  if (source.depth == Depth::uint8)
    blur_as<uint8_t>(source, *this, result, canvas.scratch());
  else
    blur_as<float>(source, *this, result, canvas.scratch());
  canvas.replace(result);
}

} // namespace tonearm
