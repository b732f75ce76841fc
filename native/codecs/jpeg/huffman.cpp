#include "codecs/jpeg/huffman.hpp"

#include <algorithm>

namespace tonearm {

bool HuffmanCode::build(std::span<const uint8_t, 16> counts, std::span<const uint8_t, 256> values,
                        bool is_ac) {
  is_ac_ = is_ac;
  uint32_t used = 0;
  for (uint32_t length = 1, code = 0; length <= 16; ++length, code *= 2) {
    first_code_[length] = code;
    first_value_[length] = used;
    end_code_[length] = code += counts[length - 1];
    used += counts[length - 1];
    // No code may be all ones.
    if (code >= 1u << length || used > values.size())
      return false;
    aligned_ends_[length - 1] = uint16_t(code << (16 - length));
  }
  values_.fill(0);
  std::copy_n(values.begin(), used, values_.begin());
  return is_ac || std::ranges::max(values_) <= 15;
}

Symbol HuffmanCode::symbol(uint32_t code, int length, bool positive) const {
  const uint8_t value = value_of(code, length);
  const uint32_t zeros = value >> 4, size = value & 15;
  const bool ends_block = is_ac_ && size == 0 && zeros != 15;
  const uint32_t lowest = positive ? 0 : (1u << size) - 1;
  return {length + size, ends_block ? 0 : zeros + 1, -(code << size) - lowest};
}

// Over 16 if no code starts so.
int HuffmanCode::length_at(uint64_t coming) const {
  // Counting takes no branch, where a search would be mispredicted.
  uint16_t length = 1;
  for (const uint16_t end : aligned_ends_)
    length += uint16_t(coming >> 48) >= end;
  return length;
}

HuffmanCode::Word HuffmanCode::word_at(uint64_t coming) const {
  const int length = length_at(coming);
  if (length > 16)
    return {};
  return {uint8_t(length), value_of(uint32_t(coming >> (64 - length)), length)};
}

Symbol HuffmanCode::symbol_at(uint64_t coming) const {
  const int length = length_at(coming);
  if (length > 16)
    return {};
  return symbol(uint32_t(coming >> (64 - length)), length, coming >> (63 - length) & 1);
}

void HuffmanCode::fill_symbols(std::span<Symbol, table_size> symbols) const {
  // The index must show a code and the bit after it, which is the number's sign.
  auto next = symbols.begin();
  for (int length = 1; length < index_bits; ++length)
    for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code)
      for (const bool positive : {false, true}) {
        const Symbol found = symbol(code, length, positive);
        next = std::fill_n(next, table_size >> (length + 1),
                           found.bits() <= longest_symbol ? found : Symbol());
      }
  std::fill(next, symbols.end(), Symbol());
}

void HuffmanCode::fill_single_leaps(std::span<Leap, table_size> singles) const {
  auto next = singles.begin();
  for (int length = 1; length <= index_bits; ++length)
    for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code) {
      const Leap leap(symbol(code, length, true));
      next = std::fill_n(next, table_size >> length, leap.bits() <= longest_leap ? leap : Leap());
    }
  std::fill(next, singles.end(), Leap());
}

void HuffmanCode::fill_leaps(std::span<const Leap, table_size> singles,
                             std::span<Leap, table_size> leaps) const {
  // Sums of 64 × advance + bits, and `ends_block`. Those for an index of n bits start at 2^n, and
  // are built from the narrower ones.
  constexpr uint16_t ends_block = 1 << 15;
  std::array<uint16_t, 2 * table_size> sums;
  sums[1] = 0;
  for (int width = 1; width <= index_bits; ++width) {
    uint16_t *next = &sums[size_t{1} << width], *const end = next + (size_t{1} << width);
    for (int length = 1; length <= width; ++length)
      for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code) {
        const Symbol first = symbol(code, length, true);
        const bool is_last = first.advance() == 0;
        const auto own = uint16_t((is_last ? ends_block : first.advance() * 64) + first.bits());
        const size_t left = size_t{1} << (is_last ? 0 : std::max(width - int(first.bits()), 0));
        const uint16_t *const rest = &sums[left];
        const uint16_t *const stop = next + (size_t{1} << (width - length));
        if (left == 1)
          next = std::fill_n(next, stop - next, own);
        while (next < stop)
          next = std::transform(rest, rest + left, next, [&](uint16_t more) { return own + more; });
      }
    std::fill(next, end, 0);
  }

  for (size_t index = 0; index < table_size; ++index) {
    const uint16_t sum = sums[table_size + index], bits = sum % 64, advance = sum % ends_block / 64;
    const Leap whole(bits, sum >= ends_block ? Leap::end_advance : advance);
    const Leap single = singles[index];
    leaps[index] = advance <= Leap::longest_advance && bits <= longest_leap ? whole : single;
  }
}

} // namespace tonearm
