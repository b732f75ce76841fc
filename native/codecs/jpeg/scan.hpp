// The one scan of a baseline JPEG: its MCUs, its Huffman codes, and its bits without escapes.
#pragma once

#include "codecs/jpeg/frame.hpp"

namespace tonearm {

// All that is needed to decode from an MCU onwards.
struct McuStart {
  // In bits, among those without escapes.
  uint32_t position = 0;
  // Each component's last DC coefficient, which predicts its next.
  std::array<int16_t, MAX_COMPS_IN_SCAN> dc{};

  bool operator==(const McuStart &) const = default;
};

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

  // One of an MCU's blocks, with the numbers of its codes.
  struct Block {
    uint8_t component, dc, ac;
    bool operator==(const Block &) const = default;
  };

  // `data` is all that follows the scan's header. False for any other kind of image, and for one
  // that libjpeg would refuse. Throws nothing that libjpeg does.
  bool open(jpeg_decompress_struct &handle, Bytes data);

  std::span<const Block> blocks() const { return blocks_; }
  Size grid() const { return grid_.size; }
  uint32_t mcus() const { return grid_.count(); }

  const HuffmanCode &code(size_t number) const { return codes_[number]; }
  // The table of code n starts at n × table_size. After them comes one whose symbols take no bits.
  const Symbol *symbols() const { return symbols_.data(); }
  // Empty if no code starts so.
  Symbol symbol_at(size_t code, uint64_t coming) const {
    const Symbol known = symbols_[code * table_size + (coming >> (64 - index_bits))];
    return known ? known : codes_[code].symbol_at(coming);
  }

  const uint8_t *data() const { return bits_.data(); }
  // Without restart markers, all the MCUs are one interval. The file may have too few intervals.
  uint32_t interval_mcus() const { return interval_mcus_; }
  size_t intervals() const { return bits_.intervals(); }
  uint32_t interval_begin(size_t number) const { return bits_.begin_of(number); }
  uint32_t interval_end(size_t number) const { return bits_.end_of(number); }

private:
  bool lay_out_blocks(const jpeg_decompress_struct &handle);
  bool build_code(size_t number, const JHUFF_TBL *table);

  std::vector<Block> blocks_;
  McuGrid grid_;
  std::vector<HuffmanCode> codes_;
  std::vector<Symbol> symbols_;
  ScanBits bits_;
  uint32_t interval_mcus_ = 0;
};

} // namespace tonearm
