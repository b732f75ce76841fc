// One of a JPEG's Huffman codes, as tables indexed by the coming bits (ITU-T T.81, annexes C and
// F).
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace tonearm {

class HuffmanCode {
public:
  static constexpr int index_bits = 11;
  static constexpr int block_size = 64;
  // The advance of a block's end marker, which is further than any run of zeros can overshoot.
  static constexpr uint32_t end_advance = 2 * block_size;

  // A code, with the number that follows it. One word, so that decoding is one load.
  class Symbol {
  public:
    Symbol() = default;
    Symbol(uint32_t bits, uint32_t advance, uint32_t bias)
        : word_(bits | advance << 8 | bias << 16) {}

    explicit operator bool() const { return word_ != 0; }
    uint32_t bits() const { return word_ & 63; }
    // How far along the block the coefficient lies. The end of a block has the value 0.
    uint32_t advance() const { return word_ >> 8 & 255; }
    // `coming` starts with this symbol. Adding the bias removes the code and applies the sign.
    int16_t value(uint64_t coming) const {
      return int16_t((coming >> (-word_ & 63)) + (word_ >> 16));
    }

  private:
    uint32_t word_ = 0;
  };

  // As many AC symbols as one index shows, for passing over them: 64 × their advance + their bits.
  using Leap = uint16_t;
  // Added to the advance if the last of them ends the block.
  static constexpr uint32_t leap_ends_block = 512;

  // `counts[n]` codes have n + 1 bits. False if that many cannot be told apart.
  bool build(std::span<const uint8_t, 16> counts, std::span<const uint8_t, 256> values, bool is_ac);

  // Empty if the code is longer than the index.
  Symbol short_symbol(uint64_t coming) const { return symbols_[coming >> (64 - index_bits)]; }
  // Empty if no code starts so.
  Symbol long_symbol(uint64_t coming) const;
  // Where the first code is too long, the advance is too large to take.
  Leap leap(uint64_t coming) const { return leaps_[table_size + (coming >> (64 - index_bits))]; }

private:
  static constexpr size_t table_size = size_t{1} << index_bits;

  Symbol symbol(uint32_t code, int length, bool positive) const;
  void build_leaps();

  bool is_ac_ = false;
  // By length: the first code, the one after the last, and the first's place among the values.
  std::array<uint32_t, 17> first_code_, end_code_, first_value_;
  std::array<uint8_t, 256> values_;
  std::array<Symbol, table_size> symbols_;
  // The table for an index of n bits starts at 2^n. Each is built from the narrower ones.
  std::array<Leap, 2 * table_size> leaps_;
};

} // namespace tonearm
