// The inner loops of Pillow's adjustments, and of the blur. Each vector kernel gives the same bits
// as its portable version.
#pragma once

#include <algorithm>

#include "base/bytes.hpp"

namespace tonearm {

// ITU-R 601's weights for gray, with 16 fraction bits.
constexpr int gray_from_red = 19595, gray_from_green = 38470, gray_from_blue = 7471;

// Pillow truncates.
inline uint8_t blend(int base, int value, float factor) {
  return uint8_t(std::clamp(int(float(base) + factor * float(value - base)), 0, 255));
}

struct HsvChange {
  // What is added to the hue, from 0 to 6, and then two factors.
  float sixths, saturation, value;
};

// These may read and write up to `spare_values` past the ends of their inputs and outputs.
struct EnhanceKernels {
  static constexpr size_t spare_values = 32;

  void (*blend_levels)(Bytes levels, int base, float factor, uint8_t *out);
  uint64_t (*sum_grays)(Bytes rgb);
  // Blends each pixel with its own gray.
  void (*saturate)(Bytes rgb, float factor, uint8_t *out);
  // Through Pillow's HSV, which has a byte for each part. `shift` is added to the hue.
  void (*turn_hue)(Bytes rgb, int shift, uint8_t *out);
  // The `weights` go from the middle outwards, and `middle[k]` is the row that lies k steps away.
  void (*blur_down)(const uint8_t *const *middle, std::span<const float> weights,
                    std::span<float> out);
  // The same along a row, whose pixels are `step` values apart. The result is rounded.
  void (*blur_across)(const float *row, ptrdiff_t step, std::span<const float> weights,
                      std::span<uint8_t> out);
  // With no rounding on the way. The saturation stops at 1, and the value at 255.
  void (*change_hsv)(Bytes rgb, HsvChange change, uint8_t *out);
};

const EnhanceKernels &enhance_kernels();

extern const EnhanceKernels portable_enhance_kernels;
#ifdef __x86_64__
extern const EnhanceKernels avx2_enhance_kernels;
#endif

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

} // namespace tonearm
