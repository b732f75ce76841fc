// Whole numbers below 2^24 are exact as floats, and so is the whole part of their quotients here.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/enhance_kernels.hpp"

#define AVX2 __attribute__((target("avx2")))
#define AVX2_INLINE [[gnu::always_inline]] AVX2 inline

namespace tonearm {
namespace {

constexpr size_t eight_pixels = 24;

AVX2_INLINE __m256 all(float value) { return _mm256_set1_ps(value); }
AVX2_INLINE __m256 whole_part(__m256 values) { return _mm256_floor_ps(values); }
AVX2_INLINE __m256 distance(__m256 values, float to) {
  return _mm256_andnot_ps(all(-0.0f), values - all(to));
}
AVX2_INLINE __m256i widened(const uint8_t *at) {
  return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(at)));
}

// Truncates and clamps. Each half holds four of each vector's values in turn.
AVX2_INLINE __m256i to_levels(__m256 first, __m256 second, __m256 third, __m256 fourth) {
  return _mm256_packus_epi16(
      _mm256_packs_epi32(_mm256_cvttps_epi32(first), _mm256_cvttps_epi32(second)),
      _mm256_packs_epi32(_mm256_cvttps_epi32(third), _mm256_cvttps_epi32(fourth)));
}

AVX2_INLINE void store_levels(const __m256 (&values)[4], uint8_t *out) {
  const __m256i levels = to_levels(values[0], values[1], values[2], values[3]);
  _mm256_storeu_si256(
      reinterpret_cast<__m256i *>(out),
      _mm256_permutevar8x32_epi32(levels, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

struct EightPixels {
  __m256 red, green, blue;
};

AVX2_INLINE __m256 channel_of(__m256i pixels, int c) {
  const __m128i places =
      _mm_setr_epi32(~0xFF | c, ~0xFF | (c + 3), ~0xFF | (c + 6), ~0xFF | (c + 9));
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(pixels, _mm256_broadcastsi128_si256(places)));
}

AVX2_INLINE EightPixels load_pixels(const uint8_t *at) {
  const __m256i pixels = _mm256_loadu2_m128i(reinterpret_cast<const __m128i *>(at + 12),
                                             reinterpret_cast<const __m128i *>(at));
  return {channel_of(pixels, 0), channel_of(pixels, 1), channel_of(pixels, 2)};
}

AVX2_INLINE void store_pixels(EightPixels pixels, uint8_t *out) {
  const __m128i interleave = _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, -1, -1, -1, -1);
  const __m256i levels =
      _mm256_shuffle_epi8(to_levels(pixels.red, pixels.green, pixels.blue, pixels.blue),
                          _mm256_broadcastsi128_si256(interleave));
  _mm_storeu_si128(reinterpret_cast<__m128i *>(out), _mm256_castsi256_si128(levels));
  _mm_storeu_si128(reinterpret_cast<__m128i *>(out + 12), _mm256_extracti128_si256(levels, 1));
}

// Its whole part is the level.
AVX2_INLINE __m256 gray_of(EightPixels pixels) {
  constexpr float unit = 1.0f / (1 << 16);
  return (pixels.red * all(gray_from_red * unit) + pixels.green * all(gray_from_green * unit)) +
         (pixels.blue * all(gray_from_blue * unit) + all(0.5f));
}

AVX2_INLINE __m256 blended(__m256 base, __m256 values, float factor) {
  return base + all(factor) * (values - base);
}

AVX2 void blend_levels(Bytes levels, int base, float factor, uint8_t *out) {
  for (size_t i = 0; i < levels.size(); i += 32) {
    __m256 values[4];
    for (size_t part = 0; part < 4; ++part)
      values[part] = blended(all(float(base)),
                             _mm256_cvtepi32_ps(widened(levels.data() + i + 8 * part)), factor);
    store_levels(values, out + i);
  }
}

AVX2 uint64_t sum_grays(Bytes rgb) {
  __m256i totals = _mm256_setzero_si256();
  for (; rgb.size() >= eight_pixels; rgb = rgb.subspan(eight_pixels)) {
    const __m256i grays = _mm256_cvttps_epi32(gray_of(load_pixels(rgb.data())));
    totals = _mm256_add_epi64(totals, _mm256_sad_epu8(grays, _mm256_setzero_si256()));
  }
  return totals[0] + totals[1] + totals[2] + totals[3] + portable_enhance_kernels.sum_grays(rgb);
}

AVX2 void saturate(Bytes rgb, float factor, uint8_t *out) {
  for (size_t i = 0; i < rgb.size(); i += eight_pixels) {
    const EightPixels in = load_pixels(&rgb[i]);
    const __m256 gray = whole_part(gray_of(in));
    store_pixels({blended(gray, in.red, factor), blended(gray, in.green, factor),
                  blended(gray, in.blue, factor)},
                 out + i);
  }
}

struct EightHsv {
  // The hue is from 0 to 1530, and the depth is the value times the saturation.
  __m256 hue, depth, value;
};

AVX2_INLINE EightHsv to_hsv(EightPixels pixels, int shift) {
  const auto [r, g, b] = pixels;
  const __m256 value = _mm256_max_ps(r, _mm256_max_ps(g, b));
  const __m256 chroma = value - _mm256_min_ps(r, _mm256_min_ps(g, b));
  const __m256 if_red = g - b + _mm256_and_ps(_mm256_cmp_ps(g, b, _CMP_LT_OQ), all(6) * chroma);
  const __m256 otherwise = _mm256_blendv_ps(all(4) * chroma + (r - g), all(2) * chroma + (b - r),
                                            _mm256_cmp_ps(g, value, _CMP_EQ_OQ));
  const __m256 sixths = _mm256_blendv_ps(otherwise, if_red, _mm256_cmp_ps(r, value, _CMP_EQ_OQ));
  const __m256i hue = _mm256_cvttps_epi32(sixths * all(42.5f) / _mm256_max_ps(chroma, all(1)));
  const __m256i turned = _mm256_add_epi8(hue, _mm256_set1_epi32(shift & 255));
  return {all(6) * _mm256_cvtepi32_ps(turned),
          value * whole_part(chroma * all(255) / _mm256_max_ps(value, all(1))), value};
}

AVX2_INLINE __m256 lowered(EightHsv hsv, __m256 share) {
  share = _mm256_min_ps(_mm256_max_ps(share, all(0)), all(255));
  return hsv.value - whole_part((hsv.depth * share + all(32512)) / all(65025));
}

// In two loops, since a CPU cannot look far enough ahead to overlap the rounds of one.
AVX2 void turn_hue(Bytes rgb, int shift, uint8_t *out) {
  EightHsv some[16];
  for (size_t i = 0; i < rgb.size();) {
    const size_t count = std::min(std::size(some), (rgb.size() - i - 1) / eight_pixels + 1);
    for (size_t n = 0; n < count; ++n)
      some[n] = to_hsv(load_pixels(&rgb[i + n * eight_pixels]), shift);
    for (size_t n = 0; n < count; ++n, i += eight_pixels) {
      const EightHsv hsv = some[n];
      store_pixels({lowered(hsv, all(510) - distance(hsv.hue, 765)),
                    lowered(hsv, distance(hsv.hue, 510) - all(255)),
                    lowered(hsv, distance(hsv.hue, 1020) - all(255))},
                   out + i);
    }
  }
}

AVX2 void blur_down(const uint8_t *const *middle, std::span<const float> weights,
                    std::span<float> out) {
  for (size_t i = 0; i < out.size(); i += 32) {
    __m256 sums[4];
    for (size_t part = 0; part < 4; ++part)
      sums[part] = all(weights[0]) * _mm256_cvtepi32_ps(widened(middle[0] + i + 8 * part));
    for (int k = 1; k < int(weights.size()); ++k)
      for (size_t part = 0; part < 4; ++part) {
        const size_t at = i + 8 * part;
        const __m256i both = _mm256_add_epi32(widened(middle[-k] + at), widened(middle[k] + at));
        sums[part] += all(weights[k]) * _mm256_cvtepi32_ps(both);
      }
    for (size_t part = 0; part < 4; ++part)
      _mm256_storeu_ps(out.data() + i + 8 * part, sums[part]);
  }
}

AVX2 void blur_across(const float *row, ptrdiff_t step, std::span<const float> weights,
                      std::span<uint8_t> out) {
  for (size_t i = 0; i < out.size(); i += 32) {
    __m256 sums[4];
    for (size_t part = 0; part < 4; ++part)
      sums[part] = all(weights[0]) * _mm256_loadu_ps(row + i + 8 * part);
    for (int k = 1; k < int(weights.size()); ++k)
      for (size_t part = 0; part < 4; ++part) {
        const float *at = row + i + 8 * part;
        sums[part] +=
            all(weights[k]) * (_mm256_loadu_ps(at - k * step) + _mm256_loadu_ps(at + k * step));
      }
    for (__m256 &sum : sums)
      sum += all(0.5f);
    store_levels(sums, &out[i]);
  }
}

AVX2_INLINE __m256 magnitude(__m256 values) { return _mm256_andnot_ps(all(-0.0f), values); }

struct EightTurned {
  __m256 hue, chroma, top, slope;
};

AVX2_INLINE EightTurned turned(EightPixels pixels, HsvChange change) {
  const auto [r, g, b] = pixels;
  const __m256 value = _mm256_max_ps(r, _mm256_max_ps(g, b));
  const __m256 chroma = value - _mm256_min_ps(r, _mm256_min_ps(g, b)), wheel = all(6) * chroma;
  const __m256 otherwise = _mm256_blendv_ps(all(4) * chroma + (r - g), all(2) * chroma + (b - r),
                                            _mm256_cmp_ps(g, value, _CMP_EQ_OQ));
  const __m256 hue = _mm256_blendv_ps(otherwise, g - b, _mm256_cmp_ps(r, value, _CMP_EQ_OQ)) +
                     all(change.sixths) * chroma;
  const __m256 wrap = _mm256_and_ps(_mm256_cmp_ps(hue, all(0), _CMP_LT_OQ), wheel) -
                      _mm256_and_ps(_mm256_cmp_ps(hue, wheel, _CMP_GE_OQ), wheel);
  const __m256 top = _mm256_min_ps(value * all(change.value), all(255));
  const __m256 divisor =
      _mm256_max_ps(_mm256_max_ps(value, all(1)), chroma * all(change.saturation));
  return {hue + wrap, chroma, top + all(0.5f), top * all(change.saturation) / divisor};
}

AVX2_INLINE __m256 dropped(EightTurned hsv, __m256 drop) {
  return hsv.top - _mm256_min_ps(_mm256_max_ps(drop, all(0)), hsv.chroma) * hsv.slope;
}

// In two loops, as turn_hue is.
AVX2 void change_hsv(Bytes rgb, HsvChange change, uint8_t *out) {
  EightTurned some[16];
  for (size_t i = 0; i < rgb.size();) {
    const size_t count = std::min(std::size(some), (rgb.size() - i - 1) / eight_pixels + 1);
    for (size_t n = 0; n < count; ++n)
      some[n] = turned(load_pixels(&rgb[i + n * eight_pixels]), change);
    for (size_t n = 0; n < count; ++n, i += eight_pixels) {
      const EightTurned hsv = some[n];
      const __m256 hue = hsv.hue, chroma = hsv.chroma, twice = all(2) * chroma;
      store_pixels({dropped(hsv, twice - magnitude(hue - all(3) * chroma)),
                    dropped(hsv, magnitude(hue - twice) - chroma),
                    dropped(hsv, magnitude(hue - all(4) * chroma) - chroma)},
                   out + i);
    }
  }
}

} // namespace

const EnhanceKernels avx2_enhance_kernels = {blend_levels, sum_grays,   saturate,  turn_hue,
                                             blur_down,    blur_across, change_hsv};

} // namespace tonearm

#endif
