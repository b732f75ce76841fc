// The inner loops. Each vector kernel gives the same bits as its portable version.
#pragma once

#include <array>
#include <vector>

#include "base/halves.hpp"
#include "base/image.hpp"

namespace tonearm {

// Fixed-point filter weights along one axis: output i blends `count` inputs from first[i].
// Both `count` and the number of outputs are padded to multiples of four, with zero weights.
struct FixedTaps {
  int count = 0, fraction_bits = 0;
  std::vector<int> first;
  std::vector<int16_t> weights;
};

// Output i lies `fraction` of the way from input `near` to input `far`, which is the next.
// Where they are the same input, the fraction is zero.
struct Lerp {
  int near, far;
  float fraction;
};

// y = (x - centre) * scale + shift. Subtracting first keeps precision when the scale is large.
// The values repeat by channel, over a period that suits AVX2 and 1 to 4 channels.
struct AffinePattern {
  static constexpr size_t period = 24;
  std::array<float, period> centre, scale, shift;
};

struct ChannelSums {
  std::array<uint64_t, colour_channels> values{}, squares{};
};

// A larger output would not stay in the CPU's cache, so there is no point in reading it in.
constexpr size_t bytes_worth_streaming = 512 << 10;

struct Kernels {
  // `to` has at least 16 spare bytes at the end of each row.
  void (*filter_across)(const Image &from, const FixedTaps &taps, const Image &to);
  // `rows` and `weights` have an even length, and `out` lies in a Buffer.
  void (*filter_down)(std::span<const uint8_t *const> rows, const int16_t *weights,
                      int fraction_bits, std::span<uint8_t> out);
  // `out` has one spare float at its end.
  void (*lerp_across)(const uint8_t *row, int channels, std::span<const Lerp> lerps, float *out);
  void (*mirror_bytes)(const uint8_t *row, int width, int channels, uint8_t *out);
  void (*affine_bytes)(Bytes values, const AffinePattern &pattern, float *out);
  void (*affine_floats)(std::span<const float> values, const AffinePattern &pattern, float *out);
  void (*sum_bytes)(Bytes values, int channels, ChannelSums &sums);
  void (*saturate)(std::span<float> rgb, float factor);
  // Undoes PNG's Paeth filter on some rows. The byte after the last of `out` may be written.
  void (*unfilter_paeth)(const Image &filtered, const uint8_t *above, const Image &out);
  // To any depth but float32.
  void (*narrow)(std::span<const float> values, Depth depth, uint8_t *out);
  // Copies without reading `out` into the CPU's cache. Call finish_streaming() after the last.
  void (*stream)(Bytes values, uint8_t *out);
  void (*finish_streaming)();
};

const Kernels &kernels();

extern const Kernels portable_kernels;
#ifdef __x86_64__
extern const Kernels avx2_kernels, avx512_kernels;
#endif

// Plain enough for the compiler to vectorise, so both sets of kernels compile this one body.
[[gnu::always_inline]] inline void saturate_pixels(std::span<float> rgb, float factor) {
  for (size_t pixel = 0; pixel < rgb.size() / 3; ++pixel) {
    float *at = rgb.data() + 3 * pixel;
    const float r = at[0], g = at[1], b = at[2];
    const float value = std::max(r, std::max(g, b));
    const float chroma = value - std::min(r, std::min(g, b));
    const float wanted = std::max(std::min(factor * chroma, value), 0.0f);
    const float ratio = wanted / std::max(chroma, 1e-30f);
    at[0] = value - (value - r) * ratio;
    at[1] = value - (value - g) * ratio;
    at[2] = value - (value - b) * ratio;
  }
}

[[gnu::always_inline]] inline void narrow_values(std::span<const float> values, Depth depth,
                                                 uint8_t *out) {
  if (depth == Depth::uint8)
    for (size_t i = 0; i < values.size(); ++i)
      out[i] = nearest_level(values[i]);
  else if (depth == Depth::float16)
    for (size_t i = 0; i < values.size(); ++i)
      reinterpret_cast<uint16_t *>(out)[i] = Half(values[i]).bits;
  else
    for (size_t i = 0; i < values.size(); ++i)
      reinterpret_cast<uint16_t *>(out)[i] = BrainHalf(values[i]).bits;
}

} // namespace tonearm
