// What baseline and progressive JPEGs share: the grid of MCUs, and scan data without its escapes.
#pragma once

#include <cstdio>
#include <vector>

#include <jpeglib.h>

#include "base/buffer.hpp"
#include "base/image.hpp"
#include "codecs/jpeg/huffman.hpp"

namespace tonearm {

// A lossless scan's header holds a predictor where the others give their first coefficient.
inline bool is_lossless(const jpeg_decompress_struct &handle) {
  return !handle.progressive_mode && handle.Ss > 0 && handle.Se == 0;
}

// Whether it has Huffman-coded blocks of 8-bit samples, and a header that libjpeg will not refuse.
bool has_usual_frame(const jpeg_decompress_struct &handle, Bytes scan_data);

struct McuGrid {
  McuGrid() = default;
  explicit McuGrid(const jpeg_decompress_struct &handle);

  // The MCUs that a window's pixels depend on. See JpegOptions for `reduction`.
  Rect covering(Rect window, int reduction = 1) const;
  uint32_t count() const { return uint32_t(size.height) * size.width; }

  // An MCU's pixels, and the image's MCUs.
  Size mcu_size, size;
  // Each component's blocks in an MCU, and their sum.
  std::array<Size, MAX_COMPS_IN_SCAN> blocks_of;
  size_t blocks = 0;
};

// Where each coefficient of the zigzag lies in its block.
inline constexpr auto zigzag = [] {
  std::array<uint8_t, block_size> places{};
  for (int diagonal = 0, next = 0; diagonal < 15; ++diagonal)
    for (int i = std::max(diagonal - 7, 0); i <= std::min(diagonal, 7); ++i)
      places[next++] = uint8_t(diagonal % 2 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i);
  return places;
}();

// At least 57 bits from `position`, the first of them highest.
[[gnu::always_inline]] inline uint64_t bits_at(const uint8_t *data, size_t position) {
  return __builtin_bswap64(load<uint64_t>(data + position / 8)) << position % 8;
}

// The restart intervals of one or more scans, end to end. Positions among them are in bits.
class ScanBits {
public:
  // Readers check their position only now and then, and may pass the end by this much.
  static constexpr size_t overrun_bytes = 16 << 10;

  // The scans to come lie within this many bytes of the file.
  void clear(size_t bytes);
  // Takes a scan from the start of `data`, and returns the rest, from the marker that ends it.
  Bytes append(Bytes data);
  // Call after the last scan.
  void finish() { std::fill_n(end_, overrun_bytes, 0); }

  const uint8_t *data() const { return data_; }
  size_t intervals() const { return ends_.size(); }
  uint32_t begin_of(size_t interval) const { return interval ? ends_[interval - 1] : 0; }
  uint32_t end_of(size_t interval) const { return ends_[interval]; }

private:
  Buffer buffer_;
  uint8_t *data_ = nullptr, *end_ = nullptr;
  std::vector<uint32_t> ends_;
};

} // namespace tonearm
