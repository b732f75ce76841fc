#include <algorithm>

#include "base/cpu.hpp"
#include "kernels/jpeg_kernels.hpp"

namespace tonearm {
namespace {

Unstuffed unstuff(Bytes data, uint8_t *out) {
  size_t read = 0, written = 0;
  while (read + 1 < data.size()) {
    const size_t plain = std::min(as_text(data).find('\xFF', read), data.size() - 1) - read;
    std::copy_n(&data[read], plain, out + written);
    read += plain;
    written += plain;
    if (read + 1 == data.size() || data[read + 1] != 0)
      break;
    out[written++] = 0xFF;
    read += 2;
  }
  return {read, written};
}

using Eight = std::array<int16_t, 8>;

// Sums wrap and results saturate at the same widths as in the vector code.
Eight inverse_dct_of(const Eight &in, int shift) {
  const auto rotate = [](dct::Rotation by, int x, int y) {
    return int64_t(by.a) * int16_t(x) + int64_t(by.b) * int16_t(y);
  };
  const int64_t sum = int16_t(in[0] + in[4]) * (1 << dct::fraction_bits);
  const int64_t difference = int16_t(in[0] - in[4]) * (1 << dct::fraction_bits);
  const int64_t outer = rotate(dct::even_outer, in[2], in[6]);
  const int64_t inner = rotate(dct::even_inner, in[2], in[6]);
  const int64_t even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const int64_t shared_73 = rotate(dct::shared_73, in[7] + in[3], in[5] + in[1]);
  const int64_t shared_51 = rotate(dct::shared_51, in[7] + in[3], in[5] + in[1]);
  const int64_t odd[4] = {
      rotate(dct::odd_1, in[7], in[1]) + shared_51, rotate(dct::odd_3, in[5], in[3]) + shared_73,
      rotate(dct::odd_5, in[5], in[3]) + shared_51, rotate(dct::odd_7, in[7], in[1]) + shared_73};

  const auto narrow = [&](int64_t value) {
    return int16_t(std::clamp(int32_t(value + (1 << (shift - 1))) >> shift, -32768, 32767));
  };
  Eight out;
  for (int i = 0; i < 4; ++i) {
    out[i] = narrow(even[i] + odd[i]);
    out[7 - i] = narrow(even[i] - odd[i]);
  }
  return out;
}

bool inverse_dct_block(const int16_t *block, const QuantisationTable &table, uint8_t *out,
                       size_t stride) {
  std::array<Eight, 8> rows;
  bool is_in_range = true;
  for (int x = 0; x < 8; ++x) {
    Eight column;
    for (int y = 0; y < 8; ++y)
      column[y] = int16_t(int64_t(block[8 * y + x]) * table[8 * y + x]);
    is_in_range &= std::abs(column[0]) <= dct::largest;
    column = inverse_dct_of(column, dct::column_shift);
    for (int y = 0; y < 8; ++y)
      rows[y][x] = column[y];
  }
  for (int y = 0; y < 8; ++y) {
    const Eight row = inverse_dct_of(rows[y], dct::row_shift);
    for (int x = 0; x < 8; ++x)
      out[y * stride + x] = uint8_t(std::clamp(row[x] + 128, 0, 255));
  }
  return is_in_range;
}

bool inverse_dct(const BlockPairs &pairs, const QuantisationTable &table, uint8_t *out,
                 size_t stride) {
  bool is_in_range = true;
  for (size_t number = 0; number < 2 * pairs.count; ++number) {
    const int16_t *block = pairs.first + number / 2 * pairs.step + number % 2 * pairs.gap;
    is_in_range &= inverse_dct_block(block, table, out + 8 * number, stride);
  }
  return is_in_range;
}

void upsample(const uint8_t *near, const uint8_t *far, size_t count, UpsamplingBias bias,
              uint8_t *out) {
  const auto column = [&](ptrdiff_t x) { return 3 * near[x] + far[x]; };
  for (ptrdiff_t x = 0; x < ptrdiff_t(count); ++x) {
    out[2 * x] = uint8_t((3 * column(x) + column(x - 1) + bias.left) >> 4);
    out[2 * x + 1] = uint8_t((3 * column(x) + column(x + 1) + bias.right) >> 4);
  }
}

void ycbcr_to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, size_t width,
                  uint8_t *rgb) {
  for (size_t x = 0; x < width; ++x, rgb += 3) {
    const int cb = blue[x] - 128, cr = red[x] - 128;
    const auto level = [&](int offset) {
      return uint8_t(std::clamp(luma[x] + ((offset + (1 << 15)) >> 16), 0, 255));
    };
    rgb[0] = level(ycbcr::red_from_red * cr);
    rgb[1] = level(ycbcr::green_from_blue * cb + ycbcr::green_from_red * cr);
    rgb[2] = level(ycbcr::blue_from_blue * cb);
  }
}

} // namespace

const JpegKernels portable_jpeg_kernels = {unstuff, inverse_dct, upsample, ycbcr_to_rgb};

const JpegKernels &jpeg_kernels() {
#ifdef __x86_64__
  if (cpu::use_avx512())
    return avx512_jpeg_kernels;
  if (cpu::use_avx2())
    return avx2_jpeg_kernels;
#endif
  return portable_jpeg_kernels;
}

} // namespace tonearm
