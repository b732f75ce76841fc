// The resizing kernels that gain from AVX-512. The others are AVX2's.
#ifdef __x86_64__

#include "kernels/avx512.hpp"
#include "kernels/kernels.hpp"

namespace tonearm {
namespace {

constexpr size_t vector_bytes = 64, sums_per_vector = 16;

// Sixteen sums in each lane become sixteen clamped levels.
AVX512_INLINE __m512i to_levels(const __m512i (&sums)[4], int fraction_bits) {
  const __m512i bits = _mm512_set1_epi32(fraction_bits);
  return _mm512_packus_epi16(
      _mm512_packs_epi32(_mm512_srav_epi32(sums[0], bits), _mm512_srav_epi32(sums[1], bits)),
      _mm512_packs_epi32(_mm512_srav_epi32(sums[2], bits), _mm512_srav_epi32(sums[3], bits)));
}

// Sixteen neighbouring values of an output row. For each two taps, one load holds their inputs.
struct Stretch {
  static constexpr int max_tap_pairs = 8;

  // The byte at which the first load starts, and how many pairs of taps have any weight.
  size_t start;
  int tap_pairs;
  // Where each value's two inputs lie in a load.
  std::array<uint16_t, 2 * sums_per_vector> places;
  std::array<std::array<int32_t, sums_per_vector>, max_tap_pairs> weights;
};

// False if the inputs lie too far apart for one load.
bool find_stretch(const FixedTaps &taps, size_t first_value, size_t row_values, Stretch &stretch) {
  constexpr size_t channels = 3;
  stretch.start = channels * taps.first[first_value / channels];
  stretch.tap_pairs = 0;
  for (size_t i = 0; i < sums_per_vector; ++i) {
    const size_t value = std::min(first_value + i, row_values - 1), x = value / channels;
    const size_t place = channels * taps.first[x] + value % channels - stretch.start;
    if (place + channels >= vector_bytes)
      return false;
    stretch.places[2 * i] = uint16_t(place);
    stretch.places[2 * i + 1] = uint16_t(place + channels);
    for (int pair = 0; pair < taps.count / 2; ++pair) {
      std::memcpy(&stretch.weights[pair][i], &taps.weights[x * taps.count + 2 * pair], 4);
      if (stretch.weights[pair][i])
        stretch.tap_pairs = std::max(stretch.tap_pairs, pair + 1);
    }
  }
  return true;
}

// Four rows at a time. The last is repeated if there are fewer.
AVX512 void filter_four_rows(const Image &from, int top, std::span<const Stretch> stretches,
                             int fraction_bits, const Image &to) {
  constexpr __mmask64 low_bytes = 0x5555'5555'5555'5555;
  const __m512i half = _mm512_set1_epi32(1 << (fraction_bits - 1));
  const __m512i by_row = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  const uint8_t *in[4];
  uint8_t *out[4];
  for (int i = 0; i < 4; ++i) {
    in[i] = from.row(std::min(top + i, to.size.height - 1));
    out[i] = to.row(std::min(top + i, to.size.height - 1));
  }
  size_t written = 0;
  for (const Stretch &stretch : stretches) {
    const __m512i places = _mm512_loadu_si512(stretch.places.data());
    __m512i sums[4] = {half, half, half, half};
    for (int pair = 0; pair < stretch.tap_pairs; ++pair) {
      const __m512i weights = _mm512_loadu_si512(stretch.weights[pair].data());
      for (int i = 0; i < 4; ++i) {
        const __m512i inputs = _mm512_loadu_si512(in[i] + stretch.start + 6 * pair);
        sums[i] = _mm512_dpwssd_epi32(
            sums[i], _mm512_maskz_permutexvar_epi8(low_bytes, places, inputs), weights);
      }
    }
    const __m512i levels = _mm512_permutexvar_epi32(by_row, to_levels(sums, fraction_bits));
    _mm_storeu_epi8(out[0] + written, _mm512_castsi512_si128(levels));
    _mm_storeu_epi8(out[1] + written, _mm512_extracti32x4_epi32(levels, 1));
    _mm_storeu_epi8(out[2] + written, _mm512_extracti32x4_epi32(levels, 2));
    _mm_storeu_epi8(out[3] + written, _mm512_extracti32x4_epi32(levels, 3));
    written += sums_per_vector;
  }
}

void filter_across(const Image &from, const FixedTaps &taps, const Image &to) {
  if (from.channels != 3 || taps.count > 2 * Stretch::max_tap_pairs)
    return avx2_kernels.filter_across(from, taps, to);
  const size_t count = (to.row_values() + sums_per_vector - 1) / sums_per_vector;
  const auto stretches = std::make_unique_for_overwrite<Stretch[]>(count);
  for (size_t number = 0; number < count; ++number)
    if (!find_stretch(taps, number * sums_per_vector, to.row_values(), stretches[number]))
      return avx2_kernels.filter_across(from, taps, to);
  for (int y = 0; y < to.size.height; y += 4)
    filter_four_rows(from, y, {stretches.get(), count}, taps.fraction_bits, to);
}

AVX512 void filter_down(std::span<const uint8_t *const> rows, const int16_t *weights,
                        int fraction_bits, std::span<uint8_t> out) {
  const __m512i zero = _mm512_setzero_si512(), half = _mm512_set1_epi32(1 << (fraction_bits - 1));
  for (size_t i = 0; i < out.size(); i += vector_bytes) {
    __m512i sums[4] = {half, half, half, half};
    for (size_t k = 0; k < rows.size(); k += 2) {
      const __m512i upper = _mm512_loadu_si512(rows[k] + i);
      const __m512i lower = _mm512_loadu_si512(rows[k + 1] + i);
      const __m512i low = _mm512_unpacklo_epi8(upper, lower);
      const __m512i high = _mm512_unpackhi_epi8(upper, lower);
      const __m512i pair = repeat_pair(weights[k], weights[k + 1]);
      sums[0] = _mm512_dpwssd_epi32(sums[0], _mm512_unpacklo_epi8(low, zero), pair);
      sums[1] = _mm512_dpwssd_epi32(sums[1], _mm512_unpackhi_epi8(low, zero), pair);
      sums[2] = _mm512_dpwssd_epi32(sums[2], _mm512_unpacklo_epi8(high, zero), pair);
      sums[3] = _mm512_dpwssd_epi32(sums[3], _mm512_unpackhi_epi8(high, zero), pair);
    }
    _mm512_storeu_si512(&out[i], to_levels(sums, fraction_bits));
  }
}

} // namespace

const Kernels avx512_kernels = [] {
  Kernels chosen = avx2_kernels;
  chosen.filter_across = filter_across;
  chosen.filter_down = filter_down;
  return chosen;
}();

} // namespace tonearm

#endif
