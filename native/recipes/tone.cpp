#include "recipes/tone.hpp"

#include <cmath>

#include "kernels/kernels.hpp"
#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

template <typename Visit> void for_each_float(const Image &image, Visit visit) {
  for_each_run<const float>(image, [&](std::span<const float> run, int) {
    for (size_t i = 0; i < run.size(); i += image.channels)
      for (int c = 0; c < image.channels; ++c)
        visit(c, double(run[i + c]));
  });
}

} // namespace

Moments measure(const Image &image) {
  const double pixels = double(image.size.height) * image.size.width;
  Moments moments;
  if (image.depth == Depth::uint8) {
    ChannelSums sums;
    for_each_run<const uint8_t>(
        image, [&](Bytes run, int) { kernels().sum_bytes(run, image.channels, sums); });
    for (int c = 0; c < image.channels; ++c) {
      const double mean = moments.mean[c] = double(sums.values[c]) / pixels;
      moments.variance[c] = std::max(double(sums.squares[c]) / pixels - mean * mean, 0.0);
    }
    return moments;
  }
  for_each_float(image, [&](int c, double value) { moments.mean[c] += value; });
  for (double &mean : moments.mean)
    mean /= pixels;
  for_each_float(image, [&](int c, double value) {
    moments.variance[c] += (value - moments.mean[c]) * (value - moments.mean[c]);
  });
  for (double &variance : moments.variance)
    variance /= pixels;
  return moments;
}

void Tone::then(const PerChannel &scale, const PerChannel &shift) {
  for (int c = 0; c < max_channels; ++c) {
    scale_[c] *= scale[c];
    shift_[c] = shift_[c] * scale[c] + shift[c];
  }
}

void Tone::then_contrast(double factor, const Moments &before) {
  for (int c = 0; c < max_channels; ++c) {
    shift_[c] += scale_[c] * before.mean[c] * (1 - factor);
    scale_[c] *= factor;
  }
}

void Tone::then_standardize(const Moments &before, int channels, size_t value_count) {
  const auto mean_of = [&](int c) { return scale_[c] * before.mean[c] + shift_[c]; };
  double mean = 0, variance = 0;
  for (int c = 0; c < channels; ++c)
    mean += mean_of(c);
  mean /= channels;
  for (int c = 0; c < channels; ++c)
    variance +=
        scale_[c] * scale_[c] * before.variance[c] + (mean_of(c) - mean) * (mean_of(c) - mean);
  const double deviation = std::sqrt(std::max(variance / channels, 1 / double(value_count)));
  for (int c = 0; c < channels; ++c) {
    scale_[c] /= deviation;
    shift_[c] = (shift_[c] - mean) / deviation;
  }
}

Tone Tone::of_channel(int channel) const {
  Tone single;
  single.scale_[0] = scale_[channel];
  single.shift_[0] = shift_[channel];
  return single;
}

void Tone::apply(const Image &from, const Image &to) const {
  AffinePattern pattern;
  for (int c = 0; c < from.channels; ++c) {
    const float zero_at = float(-shift_[c] / scale_[c]);
    const float centre = std::abs(zero_at) < 1e30f ? zero_at : 0;
    for (size_t i = c; i < pattern.period; i += from.channels) {
      pattern.centre[i] = centre;
      pattern.scale[i] = float(scale_[c]);
      pattern.shift[i] = float(shift_[c] + scale_[c] * centre);
    }
  }
  // Packed rows go as one run, which matters for small images.
  const int rows = from.is_packed() && to.is_packed() ? from.size.height : 1;
  const size_t count = from.row_values() * rows;
  for (int y = 0; y < from.size.height; y += rows)
    if (from.depth == Depth::uint8)
      kernels().affine_bytes({from.row(y), count}, pattern, to.row<float>(y));
    else
      kernels().affine_floats({from.row<float>(y), count}, pattern, to.row<float>(y));
}

} // namespace tonearm
