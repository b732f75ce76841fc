#include "recipes/tone.hpp"

#include <cmath>

#include "kernels/kernels.hpp"
#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

template <typename T, typename Visit> void for_each_value_as(const Image &image, Visit visit) {
  for_each_run<const T>(image, [&](std::span<const T> run, int) {
    for (size_t i = 0; i < run.size(); i += image.channels)
      for (int c = 0; c < image.channels; ++c)
        visit(c, double(run[i + c]));
  });
}

template <typename Visit> void for_each_value(const Image &image, Visit visit) {
  if (image.depth == Depth::uint8)
    for_each_value_as<uint8_t>(image, visit);
  else
    for_each_value_as<float>(image, visit);
}

// One channel's numbers in the form that AffinePattern describes.
struct CentredAffine {
  float centre, scale, shift;
};

CentredAffine centred(double scale, double shift) {
  const float zero_at = float(-shift / scale);
  const float centre = std::abs(zero_at) < 1e30f ? zero_at : 0;
  return {centre, float(scale), float(shift + scale * centre)};
}

} // namespace

Moments measure(const Image &image) {
  const double pixels = double(image.size.height) * image.size.width;
  Moments moments;
  if (image.depth == Depth::uint8 && image.channels <= colour_channels) {
    ChannelSums sums;
    for_each_run<const uint8_t>(
        image, [&](Bytes run, int) { kernels().sum_bytes(run, image.channels, sums); });
    for (int c = 0; c < image.channels; ++c) {
      const double mean = moments.mean.at(c) = double(sums.values[c]) / pixels;
      moments.variance.at(c) = std::max(double(sums.squares[c]) / pixels - mean * mean, 0.0);
    }
    return moments;
  }
  std::vector<double> means(image.channels), variances(image.channels);
  for_each_value(image, [&](int c, double value) { means[c] += value; });
  for (double &mean : means)
    mean /= pixels;
  for_each_value(
      image, [&](int c, double value) { variances[c] += (value - means[c]) * (value - means[c]); });
  for (double &variance : variances)
    variance /= pixels;
  return {OwnedPerChannel(means), OwnedPerChannel(variances)};
}

void Tone::extend_to(int channels) {
  scale_.extend_to(channels);
  shift_.extend_to(channels);
}

void Tone::then(const PerChannel &scale, const PerChannel &shift) {
  extend_to(scale.size());
  for (int c = 0; c < scale_.size(); ++c) {
    scale_.at(c) *= scale[c];
    shift_.at(c) = shift_[c] * scale[c] + shift[c];
  }
}

void Tone::then_contrast(double factor, const Moments &before) {
  extend_to(before.mean.size());
  for (int c = 0; c < scale_.size(); ++c) {
    shift_.at(c) += scale_[c] * before.mean[c] * (1 - factor);
    scale_.at(c) *= factor;
  }
}

void Tone::then_standardize(const Moments &before, int channels, size_t value_count) {
  extend_to(channels);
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
    scale_.at(c) /= deviation;
    shift_.at(c) = (shift_[c] - mean) / deviation;
  }
}

Tone Tone::of_channel(int channel) const {
  Tone single;
  single.scale_ = scale_[channel];
  single.shift_ = shift_[channel];
  return single;
}

// The kernels' pattern has no room for many bands, so this one is as long as a row.
void Tone::apply_to_bands(const Image &from, const Image &to) const {
  const size_t count = from.row_values();
  std::vector<float> centres(count), scales(count), shifts(count);
  for (int c = 0; c < from.channels; ++c) {
    const auto [centre, scale, shift] = centred(scale_[c], shift_[c]);
    for (size_t i = c; i < count; i += from.channels) {
      centres[i] = centre;
      scales[i] = scale;
      shifts[i] = shift;
    }
  }
  const auto convert = [&](const auto *in, float *__restrict out) {
    for (size_t i = 0; i < count; ++i)
      out[i] = (float(in[i]) - centres[i]) * scales[i] + shifts[i];
  };
  for (int y = 0; y < from.size.height; ++y)
    if (from.depth == Depth::uint8)
      convert(from.row(y), to.row<float>(y));
    else
      convert(from.row<float>(y), to.row<float>(y));
}

void Tone::apply(const Image &from, const Image &to) const {
  if (from.channels > colour_channels)
    return apply_to_bands(from, to);
  AffinePattern pattern;
  for (int c = 0; c < from.channels; ++c) {
    const auto [centre, scale, shift] = centred(scale_[c], shift_[c]);
    for (size_t i = c; i < pattern.period; i += from.channels) {
      pattern.centre[i] = centre;
      pattern.scale[i] = scale;
      pattern.shift[i] = shift;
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
