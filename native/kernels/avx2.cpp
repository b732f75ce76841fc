// No FMA here: its different rounding would make batches depend on the machine.
#ifdef __x86_64__

#include <immintrin.h>
#include <utility>

#include "kernels/kernels.hpp"

#define AVX2 __attribute__((target("avx2")))

namespace tonearm {
namespace {

AVX2 __m128i load128(const void *at) { return _mm_loadu_si128(static_cast<const __m128i *>(at)); }
AVX2 __m256i load256(const void *at) {
  return _mm256_loadu_si256(static_cast<const __m256i *>(at));
}
AVX2 void store128(void *at, __m128i value) { _mm_storeu_si128(static_cast<__m128i *>(at), value); }
AVX2 void store256(void *at, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i *>(at), value);
}
AVX2 __m128i load_pixel(const uint8_t *at) { return _mm_cvtsi32_si128(load<int32_t>(at)); }
AVX2 __m256i in_both_lanes(__m128i value) { return _mm256_broadcastsi128_si256(value); }
AVX2 __m256i weight_pair(const int16_t *at) {
  return _mm256_set1_epi32(load<int32_t>(reinterpret_cast<const uint8_t *>(at)));
}
AVX2 __m256i add_products(__m256i sums, __m256i pairs, __m256i weights) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

// Sixteen sums in each lane become sixteen clamped levels.
AVX2 __m256i to_levels(const __m256i (&sums)[4], int fraction_bits) {
  const __m256i bits = _mm256_set1_epi32(fraction_bits);
  return _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_srav_epi32(sums[0], bits), _mm256_srav_epi32(sums[1], bits)),
      _mm256_packs_epi32(_mm256_srav_epi32(sums[2], bits), _mm256_srav_epi32(sums[3], bits)));
}

// One row in each lane, four output pixels and four taps at a time.
template <int fixed_count>
AVX2 void filter_two_rgb_rows(const uint8_t *upper, const uint8_t *lower, const FixedTaps &taps,
                              uint8_t *upper_out, uint8_t *lower_out) {
  const __m256i first_pair =
      in_both_lanes(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i second_pair =
      in_both_lanes(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  const __m256i close_gaps =
      in_both_lanes(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  const int fraction_bits = taps.fraction_bits, count = fixed_count ? fixed_count : taps.count;
  const __m256i half = _mm256_set1_epi32(1 << (fraction_bits - 1));
  const std::span<const int> first = taps.first;
  const int16_t *weights = taps.weights.data();

  for (size_t x = 0; x < first.size(); x += 4, weights += 4 * size_t(count)) {
    __m256i sums[4] = {half, half, half, half};
    for (int k = 0; k < count; k += 4)
      for (int i = 0; i < 4; ++i) {
        const size_t at = 3 * size_t(first[x + i] + k);
        const __m256i pixels = _mm256_set_m128i(load128(lower + at), load128(upper + at));
        const int16_t *four = weights + size_t(i) * count + k;
        sums[i] = add_products(sums[i], _mm256_shuffle_epi8(pixels, first_pair), weight_pair(four));
        sums[i] =
            add_products(sums[i], _mm256_shuffle_epi8(pixels, second_pair), weight_pair(four + 2));
      }
    const __m256i levels = _mm256_shuffle_epi8(to_levels(sums, fraction_bits), close_gaps);
    store128(upper_out + 3 * x, _mm256_castsi256_si128(levels));
    store128(lower_out + 3 * x, _mm256_extracti128_si256(levels, 1));
  }
}

AVX2 void filter_across(const Image &from, const FixedTaps &taps, const Image &to) {
  if (from.channels != 3)
    return portable_kernels.filter_across(from, taps, to);
  const auto filter = taps.count == 4   ? filter_two_rgb_rows<4>
                      : taps.count == 8 ? filter_two_rgb_rows<8>
                                        : filter_two_rgb_rows<0>;
  for (int y = 0; y < to.size.height; y += 2) {
    const int below = std::min(y + 1, to.size.height - 1);
    filter(from.row(y), from.row(below), taps, to.row(y), to.row(below));
  }
}

AVX2 void filter_down(std::span<const uint8_t *const> rows, const int16_t *weights,
                      int fraction_bits, std::span<uint8_t> out) {
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(1 << (fraction_bits - 1));
  for (size_t i = 0; i < out.size(); i += 32) {
    __m256i sums[4] = {half, half, half, half};
    for (size_t k = 0; k < rows.size(); k += 2) {
      const __m256i upper = load256(rows[k] + i), lower = load256(rows[k + 1] + i);
      const __m256i low = _mm256_unpacklo_epi8(upper, lower);
      const __m256i high = _mm256_unpackhi_epi8(upper, lower);
      const __m256i pair = weight_pair(weights + k);
      sums[0] = add_products(sums[0], _mm256_unpacklo_epi8(low, zero), pair);
      sums[1] = add_products(sums[1], _mm256_unpackhi_epi8(low, zero), pair);
      sums[2] = add_products(sums[2], _mm256_unpacklo_epi8(high, zero), pair);
      sums[3] = add_products(sums[3], _mm256_unpackhi_epi8(high, zero), pair);
    }
    store256(&out[i], to_levels(sums, fraction_bits));
  }
}

AVX2 __m256i repeat_eight(const uint8_t *at) { return _mm256_set1_epi64x(load<int64_t>(at)); }

// One output pixel in each lane. A single load holds both of its inputs.
AVX2 void lerp_across(const uint8_t *row, int channels, std::span<const Lerp> lerps, float *out) {
  if (channels != 3)
    return portable_kernels.lerp_across(row, channels, lerps, out);
  const __m256i first = in_both_lanes(_mm_setr_epi32(~0xFF | 0, ~0xFF | 1, ~0xFF | 2, -1));
  const __m256i second = in_both_lanes(_mm_setr_epi32(~0xFF | 3, ~0xFF | 4, ~0xFF | 5, -1));
  const Lerp *pair = lerps.data();
  for (size_t left = lerps.size() / 2; left > 0; --left, pair += 2, out += 6) {
    const __m256i pixels = _mm256_blend_epi32(repeat_eight(row + 3 * size_t(pair[0].near)),
                                              repeat_eight(row + 3 * size_t(pair[1].near)), 0xF0);
    const __m256 near = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, first));
    const __m256 far = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, second));
    const __m256 fractions =
        _mm256_blend_ps(_mm256_set1_ps(pair[0].fraction), _mm256_set1_ps(pair[1].fraction), 0xF0);
    const __m256 blended = _mm256_add_ps(near, _mm256_mul_ps(_mm256_sub_ps(far, near), fractions));
    _mm_storeu_ps(out, _mm256_castps256_ps128(blended));
    _mm_storeu_ps(out + 3, _mm256_extractf128_ps(blended, 1));
  }
  portable_kernels.lerp_across(row, channels, lerps.last(lerps.size() % 2), out);
}

AVX2 void mirror_bytes(const uint8_t *row, int width, int channels, uint8_t *out) {
  if (channels != 3)
    return portable_kernels.mirror_bytes(row, width, channels, out);
  const __m128i reverse = _mm_setr_epi8(12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, -1);
  for (; width > 5; width -= 5, out += 15)
    store128(out, _mm_shuffle_epi8(load128(row + 3 * (width - 5)), reverse));
  for (; width > 0; --width, out += 3)
    std::memcpy(out, row + 3 * (width - 1), 3);
}

AVX2 __m256 load_eight(const float *at) { return _mm256_loadu_ps(at); }
AVX2 __m256 load_eight(const uint8_t *at) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(at))));
}

template <typename T>
AVX2 void affine(std::span<const T> values, const AffinePattern &pattern, float *out) {
  __m256 centre[3], scale[3], shift[3];
  for (int part = 0; part < 3; ++part) {
    centre[part] = load_eight(&pattern.centre[8 * part]);
    scale[part] = load_eight(&pattern.scale[8 * part]);
    shift[part] = load_eight(&pattern.shift[8 * part]);
  }
  const bool streams = values.size() * sizeof(float) >= bytes_worth_streaming &&
                       reinterpret_cast<uintptr_t>(out) % 32 == 0;
  size_t i = 0;
  for (; i + pattern.period <= values.size(); i += pattern.period)
    for (int part = 0; part < 3; ++part) {
      const __m256 centred = _mm256_sub_ps(load_eight(&values[i + 8 * part]), centre[part]);
      const __m256 result = _mm256_add_ps(_mm256_mul_ps(centred, scale[part]), shift[part]);
      streams ? _mm256_stream_ps(out + i + 8 * part, result)
              : _mm256_storeu_ps(out + i + 8 * part, result);
    }
  if (streams)
    _mm_sfence();
  for (size_t k = 0; i < values.size(); ++i, ++k)
    out[i] = (float(values[i]) - pattern.centre[k]) * pattern.scale[k] + pattern.shift[k];
}

// Bytes that lie 24 apart belong to one channel, so a multiply-add can square two at once.
AVX2 void sum_bytes(Bytes values, int channels, ChannelSums &sums) {
  constexpr size_t period = 48, rounds_before_overflow = 256;
  const __m256i pair_up =
      _mm256_setr_epi8(0, -1, 8, -1, 1, -1, 9, -1, 2, -1, 10, -1, 3, -1, 11, -1, 4, -1, 12, -1, 5,
                       -1, 13, -1, 6, -1, 14, -1, 7, -1, 15, -1);
  while (values.size() >= period) {
    const size_t count = std::min(values.size() / period, rounds_before_overflow) * period;
    __m256i plain[3] = {}, squares[3] = {};
    for (const uint8_t *at = values.data(); at < values.data() + count; at += period)
      for (int part = 0; part < 3; ++part) {
        const __m256i both =
            _mm256_blend_epi32(repeat_eight(at + 8 * part), repeat_eight(at + 8 * part + 24), 0xCC);
        const __m256i pairs = _mm256_shuffle_epi8(both, pair_up);
        plain[part] = _mm256_add_epi16(plain[part], pairs);
        squares[part] = add_products(squares[part], pairs, pairs);
      }
    uint16_t plain_at[24][2];
    uint32_t squares_at[24];
    for (int part = 0; part < 3; ++part) {
      store256(&plain_at[8 * part], plain[part]);
      store256(&squares_at[8 * part], squares[part]);
    }
    for (int c = 0; c < channels; ++c) {
      uint64_t total = 0, total_squares = 0;
      for (size_t position = c; position < 24; position += channels) {
        total += plain_at[position][0] + plain_at[position][1];
        total_squares += squares_at[position];
      }
      sums.values[c] += total;
      sums.squares[c] += total_squares;
    }
    values = values.subspan(count);
  }
  portable_kernels.sum_bytes(values, channels, sums);
}

AVX2 void saturate(std::span<float> rgb, float factor) { saturate_pixels(rgb, factor); }

// Undoes the Paeth filter for one pixel in each half of a vector, and moves on.
struct PaethPair {
  __m128i left, corner;

  // The nearest of the three neighbours follows from where the corner lies beside the other two.
  AVX2 __m128i next(__m128i filtered, __m128i above) {
    const __m128i tripled = _mm_add_epi16(_mm_add_epi16(corner, corner), corner);
    const __m128i pivot = _mm_sub_epi16(_mm_sub_epi16(tripled, above), left);
    const __m128i low = _mm_min_epi16(left, above), high = _mm_max_epi16(left, above);
    const __m128i unless_high = _mm_blendv_epi8(low, corner, _mm_cmpgt_epi16(high, pivot));
    left = _mm_add_epi8(_mm_blendv_epi8(high, unless_high, _mm_cmpgt_epi16(pivot, low)), filtered);
    corner = above;
    return _mm_packus_epi16(left, left);
  }
};

AVX2 __m128i widen_pixel(const uint8_t *at) { return _mm_cvtepu8_epi16(load_pixel(at)); }
void store_pixel(uint8_t *at, int32_t pixel) { std::memcpy(at, &pixel, sizeof pixel); }

AVX2 void unfilter_paeth_row(Bytes filtered, const uint8_t *above, int channels, uint8_t *out) {
  PaethPair pair{};
  for (size_t i = 0; i < filtered.size(); i += channels)
    store_pixel(out + i,
                _mm_cvtsi128_si32(pair.next(widen_pixel(&filtered[i]), widen_pixel(above + i))));
}

// Each pixel waits for its left neighbour, so the row below follows two pixels behind.
AVX2 void unfilter_paeth_two_rows(const Image &filtered, const uint8_t *above, const Image &out) {
  const size_t step = out.channels, lag = 2 * step, size = out.row_bytes();
  const uint8_t *upper = filtered.row(0), *lower = filtered.row(1);
  uint8_t *upper_out = out.row(0), *lower_out = out.row(1);
  PaethPair pair{};
  __m128i earlier = pair.left;
  const auto next = [&](__m128i first, __m128i second, __m128i over_first) AVX2 {
    const __m128i over = _mm_unpacklo_epi64(over_first, std::exchange(earlier, pair.left));
    return pair.next(_mm_cvtepu8_epi16(_mm_unpacklo_epi32(first, second)), over);
  };
  const __m128i none = _mm_setzero_si128();
  size_t i = 0;
  for (; i < lag; i += step)
    store_pixel(upper_out + i,
                _mm_cvtsi128_si32(next(load_pixel(upper + i), none, widen_pixel(above + i))));
  // The upper row's last store spills onto the lower row's first byte.
  const uint8_t first_below = uint8_t(lower[0] + upper_out[0]);
  for (; i < size; i += step) {
    const __m128i both =
        next(load_pixel(upper + i), load_pixel(lower + i - lag), widen_pixel(above + i));
    store_pixel(upper_out + i, _mm_cvtsi128_si32(both));
    store_pixel(lower_out + i - lag, _mm_extract_epi32(both, 1));
  }
  for (; i < size + lag; i += step)
    store_pixel(lower_out + i - lag,
                _mm_extract_epi32(next(none, load_pixel(lower + i - lag), none), 1));
  lower_out[0] = first_below;
}

AVX2 void unfilter_paeth(const Image &filtered, const uint8_t *above, const Image &out) {
  const auto [height, width] = out.size;
  if (out.channels < 3 || width < 2)
    return portable_kernels.unfilter_paeth(filtered, above, out);
  int y = 0;
  for (; y + 1 < height; above = out.row(y + 1), y += 2)
    unfilter_paeth_two_rows(filtered.part({y, 0, 2, width}), above, out.part({y, 0, 2, width}));
  if (y < height)
    unfilter_paeth_row({filtered.row(y), out.row_bytes()}, above, out.channels, out.row(y));
}

AVX2 void narrow(std::span<const float> values, Depth depth, uint8_t *out) {
  narrow_values(values, depth, out);
}

AVX2 void stream(Bytes values, uint8_t *out) {
  constexpr size_t line = 64;
  size_t i = std::min(-reinterpret_cast<uintptr_t>(out) % line, values.size());
  std::memcpy(out, values.data(), i);
  for (; i + line <= values.size(); i += line)
    for (const size_t at : {i, i + 32})
      _mm256_stream_si256(reinterpret_cast<__m256i *>(out + at), load256(&values[at]));
  std::memcpy(out + i, values.data() + i, values.size() - i);
}

void finish_streaming() { _mm_sfence(); }

} // namespace

const Kernels avx2_kernels = {
    filter_across, filter_down, lerp_across,    mirror_bytes, affine<uint8_t>, affine<float>,
    sum_bytes,     saturate,    unfilter_paeth, narrow,       stream,          finish_streaming,
};

} // namespace tonearm

#endif
