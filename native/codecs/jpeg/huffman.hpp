// One of a JPEG's Huffman codes, and tables indexed by the coming bits (ITU-T T.81, annexes C, F).
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace tonearm {

constexpr uint32_t block_size = 64;
constexpr int index_bits = 11;
constexpr size_t table_size = size_t{1} << index_bits;

// A code, with the number that follows it. Each part is a load of its own, which takes no shift.
class alignas(4) Symbol {
public:
  Symbol() = default;
  constexpr Symbol(uint32_t bits, uint32_t advance, uint32_t bias)
      : bits_(uint8_t(bits)), advance_(uint8_t(advance)), bias_(uint16_t(bias)) {}

  explicit operator bool() const { return std::bit_cast<uint32_t>(*this) != 0; }
  uint32_t bits() const { return bits_; }
  // How far along the block the coefficient lies, or zero for the end of the block.
  uint32_t advance() const { return advance_; }
  // `coming` starts with this symbol. Adding the bias removes the code and applies the sign.
  int16_t value(uint64_t coming) const { return int16_t((coming >> (-bits() & 63)) + bias_); }

private:
  uint8_t bits_ = 0, advance_ = 0;
  uint16_t bias_ = 0;
};

// One or more symbols to pass over, without their values.
class Leap {
public:
  // So a leap is safe from any coefficient that is further than this from the block's end.
  static constexpr uint32_t longest_advance = 16;
  // The advance of a leap that ends the block, which is further than any other can overshoot.
  static constexpr uint32_t end_advance = block_size + longest_advance;

  Leap() = default;
  Leap(uint32_t bits, uint32_t advance) : word_(uint16_t(bits | advance << 8)) {}
  explicit Leap(Symbol one) : Leap(one.bits(), one.advance() ? one.advance() : end_advance) {}

  explicit operator bool() const { return word_ != 0; }
  uint32_t bits() const { return word_ & 255; }
  uint32_t advance() const { return word_ >> 8; }
  // The advance × 256 + the bits.
  uint32_t both() const { return word_; }

private:
  uint16_t word_ = 0;
};

class HuffmanCode {
public:
  // The tables leave out longer entries, so that three lookups need only one load of bits.
  static constexpr uint32_t longest_symbol = 18, longest_leap = 23;

  // `counts[n]` codes have n + 1 bits. False for a code that libjpeg would refuse.
  bool build(std::span<const uint8_t, 16> counts, std::span<const uint8_t, 256> values, bool is_ac);
  bool operator==(const HuffmanCode &) const = default;

  // One of the codes, and the byte that it stands for.
  struct Word {
    uint8_t length, value;
  };
  // Its length is zero if no code starts so.
  Word word_at(uint64_t coming) const;
  // In the order of their bits.
  template <typename Visit> void for_each_word(int longest, Visit visit) const {
    for (int length = 1; length <= longest; ++length)
      for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code)
        visit(Word{uint8_t(length), value_of(code, length)});
  }

  // Slower than the tables, but it knows every code. Empty if none starts so.
  Symbol symbol_at(uint64_t coming) const;

  // An entry is empty where symbol_at() must be asked.
  void fill_symbols(std::span<Symbol, table_size> symbols) const;
  void fill_single_leaps(std::span<Leap, table_size> singles) const;
  // As many AC symbols as each index shows.
  void fill_leaps(std::span<const Leap, table_size> singles,
                  std::span<Leap, table_size> leaps) const;

private:
  int length_at(uint64_t coming) const;
  uint8_t value_of(uint32_t code, int length) const {
    return values_[first_value_[length] + code - first_code_[length]];
  }
  Symbol symbol(uint32_t code, int length, bool positive) const;

  bool is_ac_ = false;
  // By length: the first code, the one after the last, and the first's place among the values.
  std::array<uint32_t, 17> first_code_{}, end_code_{}, first_value_{};
  // The same ends from length 1, each shifted up to 16 bits.
  std::array<uint16_t, 16> aligned_ends_{};
  std::array<uint8_t, 256> values_{};
};

} // namespace tonearm
