// The scale and shift that a run of tone changes comes to.
#pragma once

#include "recipes/channel_values.hpp"

namespace tonearm {

struct Moments {
  OwnedPerChannel mean, variance;
};

Moments measure(const Image &image);

// A scale and shift for each channel. Brightness, contrast, range changes and standardising are
// all of this form, so any run of them costs one pass over the pixels.
class Tone {
public:
  void then(const PerChannel &scale, const PerChannel &shift);
  // `before` describes the pixels as they are before this Tone is applied.
  void then_contrast(double factor, const Moments &before);
  void then_standardize(const Moments &before, int channels, size_t value_count);

  Tone of_channel(int channel) const;
  // `to` holds floats.
  void apply(const Image &from, const Image &to) const;

private:
  void extend_to(int channels);
  void apply_to_bands(const Image &from, const Image &to) const;

  OwnedPerChannel scale_ = 1, shift_;
};

} // namespace tonearm
