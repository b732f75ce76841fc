// The one scan of a baseline JPEG: its MCUs, its Huffman codes, and its bits without escapes.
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

// All that is needed to decode from an MCU onwards.
struct McuStart {
  // In bits, among those without escapes.
  uint32_t position = 0;
  // Each component's last DC coefficient, which predicts its next.
  std::array<int16_t, MAX_COMPS_IN_SCAN> dc{};

  bool operator==(const McuStart &) const = default;
};

// At least 57 bits from `position`, the first of them highest.
[[gnu::always_inline]] inline uint64_t bits_at(const uint8_t *data, size_t position) {
  return __builtin_bswap64(load<uint64_t>(data + position / 8)) << position % 8;
}

// Up to 56 bits from a position. A marker bit below them counts how many have been skipped, which
// saves the inner loops a register.
class BitWindow {
public:
  BitWindow() = default;
  BitWindow(const uint8_t *data, size_t position) : bits_(bits_at(data, position) | 1) {}

  uint64_t coming() const { return bits_; }
  size_t index() const { return bits_ >> (64 - index_bits); }
  void skip(uint32_t count) { bits_ <<= count % 64; }
  size_t skipped() const { return size_t(__builtin_ctzll(bits_)); }

private:
  uint64_t bits_;
};

class JpegScan {
public:
  // The DC codes come first, then the AC codes.
  static constexpr size_t code_count = 2 * NUM_HUFF_TBLS;
  // Readers check their position only now and then, and may pass the end by this much.
  static constexpr size_t overrun_bytes = 16 << 10;

  // One of an MCU's blocks, with the numbers of its codes.
  struct Block {
    uint8_t component, dc, ac;
    bool operator==(const Block &) const = default;
  };

  // `data` is all that follows the scan's header. False for any other kind of image, and for one
  // that libjpeg would refuse. Throws nothing that libjpeg does.
  bool open(jpeg_decompress_struct &handle, Bytes data);

  std::span<const Block> blocks() const { return blocks_; }
  // An MCU's pixels, and the image's MCUs.
  Size mcu_size() const { return mcu_size_; }
  Size grid() const { return grid_; }
  uint32_t mcus() const { return uint32_t(grid_.height) * grid_.width; }

  const HuffmanCode &code(size_t number) const { return codes_[number]; }
  // The table of code n starts at n × table_size. After them comes one whose symbols take no bits.
  const Symbol *symbols() const { return symbols_.data(); }
  // Empty if no code starts so.
  Symbol symbol_at(size_t code, uint64_t coming) const {
    const Symbol known = symbols_[code * table_size + (coming >> (64 - index_bits))];
    return known ? known : codes_[code].symbol_at(coming);
  }

  const uint8_t *data() const { return data_; }
  // Without restart markers, all the MCUs are one interval. The file may have too few intervals.
  uint32_t interval_mcus() const { return interval_mcus_; }
  size_t intervals() const { return interval_ends_.size(); }
  uint32_t interval_begin(size_t number) const { return number ? interval_ends_[number - 1] : 0; }
  uint32_t interval_end(size_t number) const { return interval_ends_[number]; }

private:
  bool lay_out_blocks(const jpeg_decompress_struct &handle);
  bool build_code(size_t number, const JHUFF_TBL *table);
  bool unstuff(Bytes data);

  std::vector<Block> blocks_;
  Size mcu_size_, grid_;
  std::vector<HuffmanCode> codes_;
  std::vector<Symbol> symbols_;
  Buffer buffer_;
  const uint8_t *data_ = nullptr;
  uint32_t interval_mcus_ = 0;
  std::vector<uint32_t> interval_ends_;
};

} // namespace tonearm
