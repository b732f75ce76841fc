// Operations on pixel values, with TensorFlow's meaning: floats are never clipped unasked.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

struct Moments {
  PerChannel mean{}, variance{};
};

Moments measure(const Image &image);

// A scale and shift for each channel. Brightness, contrast, range changes and standardising are
// all of this form, so any run of them costs one pass over the pixels.
class Tone {
public:
  void then(const step::Affine &affine);
  // `before` describes the pixels as they are before this Tone is applied.
  void then_contrast(double factor, const Moments &before);
  void then_standardize(const Moments &before, int channels, size_t value_count);

  Tone of_channel(int channel) const;
  // `to` holds floats.
  void apply(const Image &from, const Image &to) const;

private:
  PerChannel scale_{1, 1, 1, 1}, shift_{};
};

// These change floats in place.
void saturate(const Image &rgb, float factor);
void turn_hue(const Image &rgb, float turn);
void clip(const Image &image, float low, float high);

} // namespace tonearm
