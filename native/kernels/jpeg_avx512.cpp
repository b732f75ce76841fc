// The JPEG kernels that gain from AVX-512. The others are AVX2's.
#ifdef __x86_64__

#include <algorithm>

#include "kernels/avx512.hpp"
#include "kernels/jpeg_kernels.hpp"

namespace tonearm {
namespace {

// Thirty-two 32-bit numbers, or as many pairs of 16-bit ones.
struct Wide {
  __m512i low, high;
};

AVX512_INLINE Wide operator+(Wide x, Wide y) {
  return {_mm512_add_epi32(x.low, y.low), _mm512_add_epi32(x.high, y.high)};
}
AVX512_INLINE Wide operator-(Wide x, Wide y) {
  return {_mm512_sub_epi32(x.low, y.low), _mm512_sub_epi32(x.high, y.high)};
}
AVX512_INLINE Wide paired(__m512i x, __m512i y) {
  return {_mm512_unpacklo_epi16(x, y), _mm512_unpackhi_epi16(x, y)};
}
AVX512_INLINE Wide rotated(dct::Rotation by, Wide pairs) {
  const __m512i weights = repeat_pair(by.a, by.b);
  return {_mm512_madd_epi16(pairs.low, weights), _mm512_madd_epi16(pairs.high, weights)};
}
AVX512_INLINE Wide plus_rotated(Wide sums, dct::Rotation by, Wide pairs) {
  const __m512i weights = repeat_pair(by.a, by.b);
  return {_mm512_dpwssd_epi32(sums.low, pairs.low, weights),
          _mm512_dpwssd_epi32(sums.high, pairs.high, weights)};
}
AVX512_INLINE __m512i narrowed(Wide values, int shift) {
  return _mm512_packs_epi32(_mm512_srai_epi32(values.low, shift),
                            _mm512_srai_epi32(values.high, shift));
}

// Transforms down the eight vectors. Each quarter of a vector belongs to a block of its own.
AVX512_INLINE void inverse_dct_pass(__m512i (&rows)[8], int shift) {
  // The second product of this pair is the half that rounds the result.
  const dct::Rotation scale{1 << dct::fraction_bits, int16_t(1 << (shift - 5))};
  const __m512i sixteen = _mm512_set1_epi16(16);
  const Wide sum = rotated(scale, paired(_mm512_add_epi16(rows[0], rows[4]), sixteen));
  const Wide difference = rotated(scale, paired(_mm512_sub_epi16(rows[0], rows[4]), sixteen));
  const Wide pairs_26 = paired(rows[2], rows[6]);
  const Wide outer = rotated(dct::even_outer, pairs_26), inner = rotated(dct::even_inner, pairs_26);

  const Wide sums = paired(_mm512_add_epi16(rows[7], rows[3]), _mm512_add_epi16(rows[5], rows[1]));
  const Wide shared_73 = rotated(dct::shared_73, sums), shared_51 = rotated(dct::shared_51, sums);
  const Wide pairs_71 = paired(rows[7], rows[1]), pairs_53 = paired(rows[5], rows[3]);

  const auto butterfly = [&](int i, Wide even, Wide odd) AVX512 {
    rows[i] = narrowed(even + odd, shift);
    rows[7 - i] = narrowed(even - odd, shift);
  };
  butterfly(0, sum + outer, plus_rotated(shared_51, dct::odd_1, pairs_71));
  butterfly(3, sum - outer, plus_rotated(shared_73, dct::odd_7, pairs_71));
  butterfly(1, difference + inner, plus_rotated(shared_73, dct::odd_3, pairs_53));
  butterfly(2, difference - inner, plus_rotated(shared_51, dct::odd_5, pairs_53));
}

AVX512_INLINE void transpose(__m512i (&rows)[8]) {
  __m512i twos[8], fours[8];
  for (int i = 0; i < 4; ++i) {
    twos[i] = _mm512_unpacklo_epi16(rows[2 * i], rows[2 * i + 1]);
    twos[4 + i] = _mm512_unpackhi_epi16(rows[2 * i], rows[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    fours[i / 2 * 4 + i % 2] = _mm512_unpacklo_epi32(twos[2 * i], twos[2 * i + 1]);
    fours[i / 2 * 4 + i % 2 + 2] = _mm512_unpackhi_epi32(twos[2 * i], twos[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    rows[2 * i] = _mm512_unpacklo_epi64(fours[2 * i], fours[2 * i + 1]);
    rows[2 * i + 1] = _mm512_unpackhi_epi64(fours[2 * i], fours[2 * i + 1]);
  }
}

// Dequantises four rows of each of four blocks, into one vector for each row.
AVX512_INLINE void load_four_rows(const int16_t *const (&blocks)[4], const QuantisationTable &table,
                                  int first_row, __m512i *rows) {
  const __m512i steps = _mm512_loadu_si512(&table[8 * first_row]);
  __m512i of_block[4];
  for (int i = 0; i < 4; ++i)
    of_block[i] = _mm512_mullo_epi16(_mm512_loadu_si512(blocks[i] + 8 * first_row), steps);
  const __m512i upper_left = _mm512_shuffle_i32x4(of_block[0], of_block[1], 0b01'00'01'00);
  const __m512i upper_right = _mm512_shuffle_i32x4(of_block[2], of_block[3], 0b01'00'01'00);
  const __m512i lower_left = _mm512_shuffle_i32x4(of_block[0], of_block[1], 0b11'10'11'10);
  const __m512i lower_right = _mm512_shuffle_i32x4(of_block[2], of_block[3], 0b11'10'11'10);
  rows[0] = _mm512_shuffle_i32x4(upper_left, upper_right, 0b10'00'10'00);
  rows[1] = _mm512_shuffle_i32x4(upper_left, upper_right, 0b11'01'11'01);
  rows[2] = _mm512_shuffle_i32x4(lower_left, lower_right, 0b10'00'10'00);
  rows[3] = _mm512_shuffle_i32x4(lower_left, lower_right, 0b11'01'11'01);
}

// From two vectors that each hold two columns of four blocks, four rows of those four columns. They
// are so placed that interleaving them with the other four columns gives whole rows.
constexpr std::array<uint8_t, 64> four_rows_from(int first_row) {
  std::array<uint8_t, 64> places{};
  for (int y = 0; y < 4; ++y)
    for (int block = 0; block < 4; ++block)
      for (int x = 0; x < 4; ++x)
        places[32 * (y % 2) + 16 * (block / 2) + 8 * (y / 2) + 4 * (block % 2) + x] =
            uint8_t(64 * (x / 2) + 16 * block + 8 * (x % 2) + first_row + y);
  return places;
}

// Vector x holds column x of four blocks.
AVX512_INLINE void store_columns(const __m512i (&columns)[8], uint8_t *out, size_t stride) {
  static constexpr std::array places{four_rows_from(0), four_rows_from(4)};
  __m512i bytes[4];
  for (int i = 0; i < 4; ++i)
    bytes[i] = _mm512_xor_si512(_mm512_packs_epi16(columns[2 * i], columns[2 * i + 1]),
                                _mm512_set1_epi8(-128));
  for (const auto &half : places) {
    const __m512i from = _mm512_loadu_si512(half.data());
    const __m512i left = _mm512_permutex2var_epi8(bytes[0], from, bytes[1]);
    const __m512i right = _mm512_permutex2var_epi8(bytes[2], from, bytes[3]);
    for (const __m512i two_rows :
         {_mm512_unpacklo_epi32(left, right), _mm512_unpackhi_epi32(left, right)}) {
      _mm256_storeu_epi8(out, _mm512_castsi512_si256(two_rows));
      _mm256_storeu_epi8(out + stride, _mm512_extracti64x4_epi64(two_rows, 1));
      out += 2 * stride;
    }
  }
}

AVX512 bool inverse_dct(const BlockPairs &pairs, const QuantisationTable &table, uint8_t *out,
                        size_t stride) {
  __m512i magnitudes = _mm512_setzero_si512();
  const int16_t *next = pairs.first;
  const size_t gap = pairs.gap, step = pairs.step;
  for (size_t left = pairs.count; left >= 2; left -= 2, next += 2 * step, out += 32) {
    const int16_t *const blocks[] = {next, next + gap, next + step, next + step + gap};
    __m512i rows[8];
    load_four_rows(blocks, table, 0, rows);
    load_four_rows(blocks, table, 4, rows + 4);
    magnitudes = _mm512_or_si512(magnitudes, _mm512_abs_epi16(rows[0]));
    inverse_dct_pass(rows, dct::column_shift);
    transpose(rows);
    inverse_dct_pass(rows, dct::row_shift);
    store_columns(rows, out, stride);
  }
  return !_mm512_test_epi16_mask(magnitudes, _mm512_set1_epi16(~dct::largest)) &&
         (pairs.count % 2 == 0 ||
          avx2_jpeg_kernels.inverse_dct({next, gap, step, 1}, table, out, stride));
}

AVX512_INLINE __m512i times(__m512i values, int weight) {
  return _mm512_mulhrs_epi16(values, _mm512_set1_epi16(int16_t(weight >> 1)));
}

// Where each byte of 32 RGB pixels lies, in a vector of packed reds and greens and one of blues.
constexpr auto interleaving = [] {
  std::array<uint8_t, 128> places{};
  for (int pixel = 0; pixel < 32; ++pixel)
    for (int channel = 0; channel < 3; ++channel)
      places[3 * pixel + channel] =
          uint8_t(64 * (channel / 2) + 16 * (pixel / 8) + 8 * (channel % 2) + pixel % 8);
  return places;
}();

// The whole part of each weight is added apart, so that the rest fits 16 bits.
AVX512 void ycbcr_to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, size_t width,
                         uint8_t *rgb) {
  constexpr int one = 1 << 16;
  const __m512i middle = _mm512_set1_epi16(128), half = _mm512_set1_epi32(one / 2);
  const __m512i first_places = _mm512_loadu_si512(&interleaving[0]);
  const __m512i last_places = _mm512_loadu_si512(&interleaving[64]);
  if (width < 32)
    return portable_jpeg_kernels.ycbcr_to_rgb(luma, blue, red, width, rgb);
  // The last round overlaps the one before it.
  for (size_t next = 0; next < width; next += 32) {
    const size_t x = std::min(next, width - 32);
    const __m512i y = _mm512_cvtepu8_epi16(_mm256_loadu_epi8(luma + x));
    const __m512i cb = _mm512_sub_epi16(_mm512_cvtepu8_epi16(_mm256_loadu_epi8(blue + x)), middle);
    const __m512i cr = _mm512_sub_epi16(_mm512_cvtepu8_epi16(_mm256_loadu_epi8(red + x)), middle);
    const Wide green_sums = plus_rotated(
        {half, half}, {ycbcr::green_from_blue, ycbcr::green_from_red + one}, paired(cb, cr));
    const __m512i r =
        _mm512_add_epi16(_mm512_add_epi16(y, cr), times(cr, ycbcr::red_from_red - one));
    const __m512i g = _mm512_add_epi16(_mm512_sub_epi16(y, cr), narrowed(green_sums, 16));
    const __m512i b = _mm512_add_epi16(_mm512_add_epi16(y, _mm512_add_epi16(cb, cb)),
                                       times(cb, ycbcr::blue_from_blue - 2 * one));
    const __m512i red_green = _mm512_packus_epi16(r, g), blues = _mm512_packus_epi16(b, b);
    _mm512_storeu_si512(rgb + 3 * x, _mm512_permutex2var_epi8(red_green, first_places, blues));
    _mm256_storeu_epi8(rgb + 3 * x + 64, _mm512_castsi512_si256(_mm512_permutex2var_epi8(
                                             red_green, last_places, blues)));
  }
}

} // namespace

const JpegKernels avx512_jpeg_kernels = [] {
  JpegKernels chosen = avx2_jpeg_kernels;
  chosen.inverse_dct = inverse_dct;
  chosen.ycbcr_to_rgb = ycbcr_to_rgb;
  return chosen;
}();

} // namespace tonearm

#endif
