// The inner loops of JPEG decoding. Each vector kernel gives the same bits as its portable version,
// and both give libjpeg-turbo's.
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace tonearm {

using QuantisationTable = std::array<uint16_t, 64>;

// Blocks that lie side by side in the image. Pair i starts at first + i × step, and its second
// block `gap` coefficients after that.
struct BlockPairs {
  const int16_t *first;
  size_t gap, step, count;
};

struct Unstuffed {
  size_t read, written;
};

// What is added before rounding down to the left and the right pixel of a chroma sample.
struct UpsamplingBias {
  int16_t left, right;
};

// Outputs lie in a Buffer, and so do the inputs of the last two.
struct JpegKernels {
  // Copies up to the first marker, or the last byte, without the zero that follows each 0xFF.
  Unstuffed (*unstuff)(Bytes data, uint8_t *out);
  // Writes 8 rows of 16 samples for each pair. False if a coefficient is far larger than any
  // image gives, since libjpeg's own versions then disagree.
  bool (*inverse_dct)(const BlockPairs &pairs, const QuantisationTable &table, uint8_t *out,
                      size_t stride);
  // Doubles a row's width with a triangle filter, which weighs row `near` three times as much as
  // row `far`. It reads one sample before and one after the `count`.
  void (*upsample)(const uint8_t *near, const uint8_t *far, size_t count, UpsamplingBias bias,
                   uint8_t *out);
  void (*ycbcr_to_rgb)(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, size_t width,
                       uint8_t *rgb);
};

const JpegKernels &jpeg_kernels();

extern const JpegKernels portable_jpeg_kernels;
#ifdef __x86_64__
extern const JpegKernels avx2_jpeg_kernels, avx512_jpeg_kernels;
#endif

// The inverse DCT of Loeffler, Ligtenberg and Moschytz, with 13 fraction bits. Each constant is a
// sum of the algorithm's multipliers, so that every term is a pair of products: a × x + b × y.
namespace dct {

struct Rotation {
  int16_t a, b;
};

constexpr int fraction_bits = 13, spare_bits = 2;
constexpr int column_shift = fraction_bits - spare_bits, row_shift = fraction_bits + spare_bits + 3;
// Of a coefficient in a block's first row, once dequantised.
constexpr int largest = (1 << (15 - spare_bits)) - 1;

// Of inputs 2 and 6.
constexpr Rotation even_outer{10703, 4433}, even_inner{4433, -10704};
// Of the sums 7 + 3 and 5 + 1.
constexpr Rotation shared_73{-6436, 9633}, shared_51{9633, 6437};
// Of inputs 7 and 1, and then of 5 and 3.
constexpr Rotation odd_7{-4927, -7373}, odd_1{-7373, 4926};
constexpr Rotation odd_5{-4176, -20995}, odd_3{-20995, 4177};

} // namespace dct

// JFIF's conversion, with 16 fraction bits.
namespace ycbcr {

constexpr int red_from_red = 91881, blue_from_blue = 116130;
constexpr int green_from_blue = -22554, green_from_red = -46802;

} // namespace ycbcr

} // namespace tonearm
