#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/jpeg_kernels.hpp"

#define AVX2 __attribute__((target("avx2")))
#define AVX2_INLINE [[gnu::always_inline]] AVX2 inline

namespace tonearm {
namespace {

AVX2_INLINE __m128i load_half(const void *at) {
  return _mm_loadu_si128(static_cast<const __m128i *>(at));
}
AVX2_INLINE __m256i load_whole(const void *at) {
  return _mm256_loadu_si256(static_cast<const __m256i *>(at));
}
AVX2_INLINE void store_half(void *at, __m128i value) {
  _mm_storeu_si128(static_cast<__m128i *>(at), value);
}
AVX2_INLINE void store_whole(void *at, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i *>(at), value);
}
AVX2_INLINE __m256i repeat_pair(int first, int second) {
  return _mm256_set1_epi32(int32_t(uint16_t(first) | uint32_t(uint16_t(second)) << 16));
}

AVX2 Unstuffed unstuff(Bytes data, uint8_t *out) {
  const __m256i escape = _mm256_set1_epi8(-1);
  size_t read = 0, written = 0;
  while (read + 65 < data.size()) {
    const __m256i low = load_whole(&data[read]), high = load_whole(&data[read + 32]);
    store_whole(out + written, low);
    store_whole(out + written + 32, high);
    const uint64_t escapes = uint32_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(low, escape))) |
                             uint64_t(_mm256_movemask_epi8(_mm256_cmpeq_epi8(high, escape))) << 32;
    if (!escapes) {
      read += 64;
      written += 64;
      continue;
    }
    const size_t plain = std::countr_zero(escapes);
    if (data[read + plain + 1] != 0)
      return {read + plain, written + plain};
    read += plain + 2;
    written += plain + 1;
  }
  const Unstuffed rest = portable_jpeg_kernels.unstuff(data.subspan(read), out + written);
  return {read + rest.read, written + rest.written};
}

// Sixteen 32-bit numbers, or sixteen pairs of 16-bit ones.
struct Wide {
  __m256i low, high;
};

AVX2_INLINE Wide operator+(Wide x, Wide y) {
  return {_mm256_add_epi32(x.low, y.low), _mm256_add_epi32(x.high, y.high)};
}
AVX2_INLINE Wide operator-(Wide x, Wide y) {
  return {_mm256_sub_epi32(x.low, y.low), _mm256_sub_epi32(x.high, y.high)};
}
AVX2_INLINE Wide paired(__m256i x, __m256i y) {
  return {_mm256_unpacklo_epi16(x, y), _mm256_unpackhi_epi16(x, y)};
}
AVX2_INLINE Wide rotated(dct::Rotation by, Wide pairs) {
  const __m256i weights = repeat_pair(by.a, by.b);
  return {_mm256_madd_epi16(pairs.low, weights), _mm256_madd_epi16(pairs.high, weights)};
}
AVX2_INLINE __m256i narrowed(Wide values, int shift) {
  return _mm256_packs_epi32(_mm256_srai_epi32(values.low, shift),
                            _mm256_srai_epi32(values.high, shift));
}

// Transforms down the eight vectors. Each half of a vector belongs to a block of its own.
AVX2_INLINE void inverse_dct_pass(__m256i (&rows)[8], int shift) {
  // The second product of this pair is the half that rounds the result.
  const dct::Rotation scale{1 << dct::fraction_bits, int16_t(1 << (shift - 5))};
  const __m256i sixteen = _mm256_set1_epi16(16);
  const Wide sum = rotated(scale, paired(_mm256_add_epi16(rows[0], rows[4]), sixteen));
  const Wide difference = rotated(scale, paired(_mm256_sub_epi16(rows[0], rows[4]), sixteen));
  const Wide pairs_26 = paired(rows[2], rows[6]);
  const Wide outer = rotated(dct::even_outer, pairs_26), inner = rotated(dct::even_inner, pairs_26);

  const Wide sums = paired(_mm256_add_epi16(rows[7], rows[3]), _mm256_add_epi16(rows[5], rows[1]));
  const Wide shared_73 = rotated(dct::shared_73, sums), shared_51 = rotated(dct::shared_51, sums);
  const Wide pairs_71 = paired(rows[7], rows[1]), pairs_53 = paired(rows[5], rows[3]);

  const auto butterfly = [&](int i, Wide even, Wide odd) AVX2 {
    rows[i] = narrowed(even + odd, shift);
    rows[7 - i] = narrowed(even - odd, shift);
  };
  butterfly(0, sum + outer, rotated(dct::odd_1, pairs_71) + shared_51);
  butterfly(3, sum - outer, rotated(dct::odd_7, pairs_71) + shared_73);
  butterfly(1, difference + inner, rotated(dct::odd_3, pairs_53) + shared_73);
  butterfly(2, difference - inner, rotated(dct::odd_5, pairs_53) + shared_51);
}

AVX2_INLINE void transpose(__m256i (&rows)[8]) {
  __m256i twos[8], fours[8];
  for (int i = 0; i < 4; ++i) {
    twos[i] = _mm256_unpacklo_epi16(rows[2 * i], rows[2 * i + 1]);
    twos[4 + i] = _mm256_unpackhi_epi16(rows[2 * i], rows[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    fours[i / 2 * 4 + i % 2] = _mm256_unpacklo_epi32(twos[2 * i], twos[2 * i + 1]);
    fours[i / 2 * 4 + i % 2 + 2] = _mm256_unpackhi_epi32(twos[2 * i], twos[2 * i + 1]);
  }
  for (int i = 0; i < 4; ++i) {
    rows[2 * i] = _mm256_unpacklo_epi64(fours[2 * i], fours[2 * i + 1]);
    rows[2 * i + 1] = _mm256_unpackhi_epi64(fours[2 * i], fours[2 * i + 1]);
  }
}

// Vector x holds column x of two blocks. Transposing bytes takes half the work that words do.
AVX2_INLINE void store_columns(const __m256i (&columns)[8], uint8_t *out, size_t stride) {
  __m256i bytes[4];
  for (int i = 0; i < 4; ++i)
    bytes[i] = _mm256_xor_si256(
        _mm256_packs_epi16(columns[i / 2 * 4 + i % 2], columns[i / 2 * 4 + i % 2 + 2]),
        _mm256_set1_epi8(-128));
  const Wide left =
      paired(_mm256_unpacklo_epi8(bytes[0], bytes[1]), _mm256_unpackhi_epi8(bytes[0], bytes[1]));
  const Wide right =
      paired(_mm256_unpacklo_epi8(bytes[2], bytes[3]), _mm256_unpackhi_epi8(bytes[2], bytes[3]));
  const __m256i row_pairs[4] = {
      _mm256_unpacklo_epi32(left.low, right.low), _mm256_unpackhi_epi32(left.low, right.low),
      _mm256_unpacklo_epi32(left.high, right.high), _mm256_unpackhi_epi32(left.high, right.high)};
  for (int i = 0; i < 4; ++i) {
    const __m256i by_row = _mm256_permute4x64_epi64(row_pairs[i], 0b11'01'10'00);
    store_half(out + 2 * i * stride, _mm256_castsi256_si128(by_row));
    store_half(out + (2 * i + 1) * stride, _mm256_extracti128_si256(by_row, 1));
  }
}

AVX2 bool inverse_dct(const BlockPairs &pairs, const QuantisationTable &table, uint8_t *out,
                      size_t stride) {
  __m256i magnitudes = _mm256_setzero_si256();
  for (size_t number = 0; number < pairs.count; ++number, out += 16) {
    const int16_t *block = pairs.first + number * pairs.step;
    __m256i rows[8];
    for (int y = 0; y < 8; ++y)
      rows[y] = _mm256_mullo_epi16(
          _mm256_set_m128i(load_half(block + pairs.gap + 8 * y), load_half(block + 8 * y)),
          _mm256_broadcastsi128_si256(load_half(&table[8 * y])));
    magnitudes = _mm256_or_si256(magnitudes, _mm256_abs_epi16(rows[0]));
    inverse_dct_pass(rows, dct::column_shift);
    transpose(rows);
    inverse_dct_pass(rows, dct::row_shift);
    store_columns(rows, out, stride);
  }
  return _mm256_testz_si256(magnitudes, _mm256_set1_epi16(~dct::largest));
}

AVX2_INLINE __m256i tripled_plus(__m256i x, __m256i y) {
  return _mm256_add_epi16(_mm256_add_epi16(x, x), _mm256_add_epi16(x, y));
}

AVX2_INLINE __m256i blended(__m256i own, __m256i beside, int16_t bias) {
  return _mm256_srli_epi16(_mm256_add_epi16(tripled_plus(own, beside), _mm256_set1_epi16(bias)), 4);
}

AVX2 void upsample(const uint8_t *near, const uint8_t *far, size_t count, UpsamplingBias bias,
                   uint8_t *out) {
  const auto columns = [&](ptrdiff_t x) AVX2 {
    return tripled_plus(_mm256_cvtepu8_epi16(load_half(near + x)),
                        _mm256_cvtepu8_epi16(load_half(far + x)));
  };
  for (ptrdiff_t x = 0; x < ptrdiff_t(count); x += 16) {
    const __m256i own = columns(x);
    const __m256i left = blended(own, columns(x - 1), bias.left);
    const __m256i right = blended(own, columns(x + 1), bias.right);
    store_whole(out + 2 * x, _mm256_or_si256(left, _mm256_slli_epi16(right, 8)));
  }
}

struct Rgb {
  __m256i red, green, blue;
};

AVX2_INLINE __m256i times(__m256i values, int weight) {
  return _mm256_mulhrs_epi16(values, _mm256_set1_epi16(int16_t(weight >> 1)));
}

// The whole part of each weight is added apart, so that the rest fits 16 bits.
AVX2_INLINE Rgb to_rgb(__m256i luma, __m256i cb, __m256i cr) {
  constexpr int one = 1 << 16;
  const __m256i red = _mm256_add_epi16(cr, times(cr, ycbcr::red_from_red - one));
  const __m256i blue =
      _mm256_add_epi16(_mm256_add_epi16(cb, cb), times(cb, ycbcr::blue_from_blue - 2 * one));
  const __m256i half = _mm256_set1_epi32(one / 2);
  const Wide sums = rotated({ycbcr::green_from_blue, ycbcr::green_from_red + one}, paired(cb, cr));
  const __m256i green = _mm256_sub_epi16(narrowed(sums + Wide{half, half}, 16), cr);
  return {_mm256_add_epi16(luma, red), _mm256_add_epi16(luma, green), _mm256_add_epi16(luma, blue)};
}

// Which of sixteen levels of `channel` goes to each place, in whichever third of the output has it.
constexpr std::array<int8_t, 16> spread_of(int channel) {
  std::array<int8_t, 16> places{};
  for (int pixel = 0; pixel < 16; ++pixel)
    places[(3 * pixel + channel) % 16] = int8_t(pixel);
  return places;
}

// Marks the places that leave this remainder when divided by three.
constexpr std::array<int8_t, 16> every_third(int remainder) {
  std::array<int8_t, 16> places{};
  for (int place = remainder; place < 16; place += 3)
    places[place] = -1;
  return places;
}

AVX2_INLINE __m256i twice(const std::array<int8_t, 16> &pattern) {
  return _mm256_broadcastsi128_si256(load_half(pattern.data()));
}

// Thirty-two pixels.
AVX2_INLINE void store_interleaved(Rgb levels, uint8_t *out) {
  static constexpr std::array spreads{spread_of(0), spread_of(1), spread_of(2)};
  static constexpr std::array thirds{every_third(0), every_third(1), every_third(2)};
  const __m256i red = _mm256_shuffle_epi8(levels.red, twice(spreads[0]));
  const __m256i green = _mm256_shuffle_epi8(levels.green, twice(spreads[1]));
  const __m256i blue = _mm256_shuffle_epi8(levels.blue, twice(spreads[2]));
  for (int part = 0; part < 3; ++part) {
    const __m256i mixed =
        _mm256_blendv_epi8(_mm256_blendv_epi8(red, green, twice(thirds[(4 - part) % 3])), blue,
                           twice(thirds[(5 - part) % 3]));
    store_half(out + 16 * part, _mm256_castsi256_si128(mixed));
    store_half(out + 48 + 16 * part, _mm256_extracti128_si256(mixed, 1));
  }
}

AVX2 void ycbcr_to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, size_t width,
                       uint8_t *rgb) {
  const __m256i zero = _mm256_setzero_si256(), middle = _mm256_set1_epi16(128);
  const auto convert = [&](size_t x, uint8_t *out) AVX2 {
    const __m256i y = load_whole(luma + x), cb = load_whole(blue + x), cr = load_whole(red + x);
    const Rgb low = to_rgb(_mm256_unpacklo_epi8(y, zero),
                           _mm256_sub_epi16(_mm256_unpacklo_epi8(cb, zero), middle),
                           _mm256_sub_epi16(_mm256_unpacklo_epi8(cr, zero), middle));
    const Rgb high = to_rgb(_mm256_unpackhi_epi8(y, zero),
                            _mm256_sub_epi16(_mm256_unpackhi_epi8(cb, zero), middle),
                            _mm256_sub_epi16(_mm256_unpackhi_epi8(cr, zero), middle));
    store_interleaved({_mm256_packus_epi16(low.red, high.red),
                       _mm256_packus_epi16(low.green, high.green),
                       _mm256_packus_epi16(low.blue, high.blue)},
                      out);
  };
  if (width < 32) {
    uint8_t pixels[3 * 32];
    convert(0, pixels);
    std::memcpy(rgb, pixels, 3 * width);
    return;
  }
  // The last round overlaps the one before it.
  for (size_t next = 0; next < width; next += 32) {
    const size_t x = std::min(next, width - 32);
    convert(x, rgb + 3 * x);
  }
}

} // namespace

const JpegKernels avx2_jpeg_kernels = {unstuff, inverse_dct, upsample, ycbcr_to_rgb};

} // namespace tonearm

#endif
