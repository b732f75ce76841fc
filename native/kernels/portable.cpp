#include <cstdlib>

#include "base/cpu.hpp"
#include "kernels/kernels.hpp"

namespace tonearm {
namespace {

uint8_t to_level(int32_t sum, int fraction_bits) {
  return uint8_t(std::clamp((sum + (1 << (fraction_bits - 1))) >> fraction_bits, 0, 255));
}

// Lets the compiler unroll loops over channels.
template <typename Body> void with_channels(int channels, Body body) {
  switch (channels) {
  case 1:
    return body(std::integral_constant<int, 1>());
  case 2:
    return body(std::integral_constant<int, 2>());
  case 3:
    return body(std::integral_constant<int, 3>());
  default:
    return body(std::integral_constant<int, 4>());
  }
}

void filter_across(const Image &from, const FixedTaps &taps, const Image &to) {
  with_channels(from.channels, [&](auto channels) {
    for (int y = 0; y < to.size.height; ++y)
      for (size_t x = 0; x < size_t(to.size.width); ++x) {
        const uint8_t *in = from.row(y) + size_t(taps.first[x]) * channels;
        const int16_t *weights = &taps.weights[x * taps.count];
        std::array<int32_t, channels> sums{};
        for (int k = 0; k < taps.count; ++k)
          for (int c = 0; c < channels; ++c)
            sums[c] += in[k * channels + c] * weights[k];
        for (int c = 0; c < channels; ++c)
          to.row(y)[x * channels + c] = to_level(sums[c], taps.fraction_bits);
      }
  });
}

void filter_down(std::span<const uint8_t *const> rows, const int16_t *weights, int fraction_bits,
                 std::span<uint8_t> out) {
  constexpr size_t block = 256;
  for (size_t start = 0; start < out.size(); start += block) {
    const size_t count = std::min(block, out.size() - start);
    std::array<int32_t, block> sums{};
    for (size_t k = 0; k < rows.size(); ++k)
      for (size_t i = 0; i < count; ++i)
        sums[i] += rows[k][start + i] * weights[k];
    for (size_t i = 0; i < count; ++i)
      out[start + i] = to_level(sums[i], fraction_bits);
  }
}

void lerp_across(const uint8_t *row, int channel_count, std::span<const Lerp> lerps, float *out) {
  with_channels(channel_count, [&](auto channels) {
    for (const Lerp lerp : lerps)
      for (int c = 0; c < channels; ++c) {
        const float near = row[lerp.near * channels + c], far = row[lerp.far * channels + c];
        *out++ = near + (far - near) * lerp.fraction;
      }
  });
}

void mirror_bytes(const uint8_t *row, int width, int channel_count, uint8_t *out) {
  with_channels(channel_count, [&](auto channels) {
    for (int x = 0; x < width; ++x)
      std::memcpy(out + x * channels, row + (width - 1 - x) * channels, channels);
  });
}

template <typename T>
void affine(std::span<const T> values, const AffinePattern &pattern, float *__restrict out) {
  for (size_t start = 0; start < values.size(); start += pattern.period) {
    const size_t count = std::min(pattern.period, values.size() - start);
    for (size_t i = 0; i < count; ++i)
      out[start + i] =
          (float(values[start + i]) - pattern.centre[i]) * pattern.scale[i] + pattern.shift[i];
  }
}

void sum_bytes(Bytes values, int channel_count, ChannelSums &sums) {
  with_channels(channel_count, [&](auto channels) {
    ChannelSums total = sums;
    for (size_t i = 0; i < values.size(); i += channels)
      for (int c = 0; c < channels; ++c) {
        total.values[c] += values[i + c];
        total.squares[c] += uint32_t(values[i + c] * values[i + c]);
      }
    sums = total;
  });
}

void saturate(std::span<float> rgb, float factor) { saturate_pixels(rgb, factor); }

int paeth_prediction(int left, int above, int corner) {
  const int left_gap = std::abs(above - corner), above_gap = std::abs(left - corner);
  const int corner_gap = std::abs(left + above - 2 * corner);
  const int runner_up = above_gap <= corner_gap ? above : corner;
  return left_gap <= std::min(above_gap, corner_gap) ? left : runner_up;
}

void unfilter_paeth(const Image &filtered, const uint8_t *above, const Image &out) {
  with_channels(out.channels, [&](auto channels) {
    const size_t size = out.row_bytes();
    for (int y = 0; y < out.size.height; above = out.row(y++)) {
      const uint8_t *in = filtered.row(y);
      uint8_t *row = out.row(y);
      std::array<uint8_t, channels> left{}, corner{};
      for (size_t i = 0; i < size; i += channels)
        for (int c = 0; c < channels; ++c) {
          left[c] = uint8_t(in[i + c] + paeth_prediction(left[c], above[i + c], corner[c]));
          corner[c] = above[i + c];
          row[i + c] = left[c];
        }
    }
  });
}

void narrow(std::span<const float> values, Depth depth, uint8_t *out) {
  narrow_values(values, depth, out);
}

void stream(Bytes values, uint8_t *out) { std::memcpy(out, values.data(), values.size()); }
void finish_streaming() {}

} // namespace

const Kernels portable_kernels = {
    filter_across, filter_down, lerp_across,    mirror_bytes, affine<uint8_t>, affine<float>,
    sum_bytes,     saturate,    unfilter_paeth, narrow,       stream,          finish_streaming,
};

const Kernels &kernels() {
#ifdef __x86_64__
  if (cpu::use_avx512())
    return avx512_kernels;
  if (cpu::use_avx2())
    return avx2_kernels;
#endif
  return portable_kernels;
}

} // namespace tonearm
