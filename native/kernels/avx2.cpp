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

// The same taps, taken in pairs that start at even inputs.
struct PairedTaps {
  explicit PairedTaps(const FixedTaps &taps) : first(taps.first.size()) {
    const auto weighted = [&](size_t x) {
      const int16_t *const all = &taps.weights[x * taps.count];
      int begin = 0, end = taps.count;
      while (end > 1 && !all[end - 1])
        --end;
      while (begin + 1 < end && !all[begin])
        ++begin;
      return std::pair(taps.first[x] + begin, std::span(all + begin, all + end));
    };
    for (size_t x = 0; x < first.size(); ++x) {
      const auto [input, own] = weighted(x);
      count = std::max(count, (input % 2 + own.size() + 1) / 2);
    }
    weights.resize(2 * count * first.size());
    for (size_t x = 0; x < first.size(); ++x) {
      const auto [input, own] = weighted(x);
      first[x] = input / 2;
      std::ranges::copy(own, &weights[2 * count * x + input % 2]);
    }
  }

  size_t count = 0;
  std::vector<size_t> first;
  std::vector<int16_t> weights;
};

// Two neighbouring pixels of eight rows. Each row's two values are side by side, in 16 bits each.
struct alignas(32) PixelPairs {
  __m256i channels[3];
};

// Of 32-bit values, within each lane.
AVX2 void transpose(__m256i (&rows)[4]) {
  const __m256i low[] = {_mm256_unpacklo_epi32(rows[0], rows[1]),
                         _mm256_unpacklo_epi32(rows[2], rows[3])};
  const __m256i high[] = {_mm256_unpackhi_epi32(rows[0], rows[1]),
                          _mm256_unpackhi_epi32(rows[2], rows[3])};
  rows[0] = _mm256_unpacklo_epi64(low[0], low[1]);
  rows[1] = _mm256_unpackhi_epi64(low[0], low[1]);
  rows[2] = _mm256_unpacklo_epi64(high[0], high[1]);
  rows[3] = _mm256_unpackhi_epi64(high[0], high[1]);
}

// The last row is repeated if there are fewer.
std::array<uint8_t *, 8> eight_rows(const Image &image, int top) {
  std::array<uint8_t *, 8> rows;
  for (int i = 0; i < 8; ++i)
    rows[i] = image.row(std::min(top + i, image.size.height - 1));
  return rows;
}

AVX2 void pair_pixels(const Image &from, int top, PixelPairs *out) {
  const auto rows = eight_rows(from, top);
  const __m256i by_channel =
      in_both_lanes(_mm_setr_epi8(0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11, -1, -1, -1, -1));
  for (size_t at = 0, end = from.row_bytes(); at < end; at += 12, out += 2) {
    __m256i four[4];
    for (int i = 0; i < 4; ++i)
      four[i] = _mm256_shuffle_epi8(
          _mm256_set_m128i(load128(rows[i + 4] + at), load128(rows[i] + at)), by_channel);
    transpose(four);
    for (int c = 0; c < 3; ++c) {
      out[0].channels[c] = _mm256_and_si256(four[c], _mm256_set1_epi16(255));
      out[1].channels[c] = _mm256_srli_epi16(four[c], 8);
    }
  }
}

template <size_t fixed_count>
AVX2 void filter_pairs(const PixelPairs *pairs, const PairedTaps &taps, int fraction_bits,
                       const Image &to, int top) {
  const auto rows = eight_rows(to, top);
  const __m256i by_row =
      in_both_lanes(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const __m256i half = _mm256_set1_epi32(1 << (fraction_bits - 1));
  const size_t count = fixed_count ? fixed_count : taps.count;
  const std::span<const size_t> first = taps.first;
  const int16_t *weights = taps.weights.data();
  for (size_t x = 0; x < first.size(); x += 4) {
    // The twelve values of four pixels, in the order that they are stored.
    __m256i sums[3][4], levels[4] = {};
#pragma GCC unroll 4
    for (int pixel = 0; pixel < 4; ++pixel) {
      const PixelPairs *inputs = pairs + first[x + pixel];
      __m256i own[3] = {half, half, half};
      for (size_t k = 0; k < count; ++k, weights += 2)
        for (int c = 0; c < 3; ++c)
          own[c] = add_products(own[c], inputs[k].channels[c], weight_pair(weights));
      for (int c = 0; c < 3; ++c)
        sums[(3 * pixel + c) / 4][(3 * pixel + c) % 4] = own[c];
    }
    for (int part = 0; part < 3; ++part)
      levels[part] = _mm256_shuffle_epi8(to_levels(sums[part], fraction_bits), by_row);
    transpose(levels);
    for (int i = 0; i < 4; ++i) {
      store128(rows[i] + 3 * x, _mm256_castsi256_si128(levels[i]));
      store128(rows[i + 4] + 3 * x, _mm256_extracti128_si256(levels[i], 1));
    }
  }
}

// A vector holds eight rows, so that each pixel is shuffled once and not once for each tap.
AVX2 void filter_across(const Image &from, const FixedTaps &taps, const Image &to) {
  if (from.channels != 3)
    return portable_kernels.filter_across(from, taps, to);
  const PairedTaps paired(taps);
  const auto filter = paired.count == 2   ? filter_pairs<2>
                      : paired.count == 3 ? filter_pairs<3>
                      : paired.count == 4 ? filter_pairs<4>
                                          : filter_pairs<0>;
  // Those beyond the row have no weight.
  const auto pairs =
      std::make_unique_for_overwrite<PixelPairs[]>(from.size.width / 2 + paired.count + 2);
  for (int y = 0; y < to.size.height; y += 8) {
    pair_pixels(from, y, pairs.get());
    filter(pairs.get(), paired, taps.fraction_bits, to, y);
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
  if (channels != 3 || width < 6)
    return portable_kernels.mirror_bytes(row, width, channels, out);
  const __m128i reverse = _mm_setr_epi8(12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2, -1);
  uint8_t *const end = out + 3 * size_t(width);
  for (const uint8_t *in = row + 3 * size_t(width); in - row > 15; out += 15)
    store128(out, _mm_shuffle_epi8(load128(in -= 15), reverse));
  // The last five pixels and a third overlap those before, so that nothing is written past the row.
  const __m128i reverse_last = _mm_setr_epi8(15, 12, 13, 14, 9, 10, 11, 6, 7, 8, 3, 4, 5, 0, 1, 2);
  store128(end - 16, _mm_shuffle_epi8(_mm_insert_epi8(load128(row), row[17], 15), reverse_last));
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
