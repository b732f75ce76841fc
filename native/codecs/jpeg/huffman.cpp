#include "codecs/jpeg/huffman.hpp"

#include <algorithm>

namespace tonearm {

bool HuffmanCode::build(std::span<const uint8_t, 16> counts, std::span<const uint8_t, 256> values,
                        bool is_ac) {
  is_ac_ = is_ac;
  std::copy(values.begin(), values.end(), values_.begin());
  for (uint32_t length = 1, code = 0, value = 0; length <= 16; ++length, code *= 2) {
    first_code_[length] = code;
    first_value_[length] = value;
    end_code_[length] = code += counts[length - 1];
    value += counts[length - 1];
    if (code > 1u << length || value > values.size())
      return false;
  }

  // The index must show a code and the bit after it, which is the number's sign.
  auto next = symbols_.begin();
  for (int length = 1; length < index_bits; ++length)
    for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code)
      for (const bool positive : {false, true})
        next = std::fill_n(next, table_size >> (length + 1), symbol(code, length, positive));
  std::fill(next, symbols_.end(), Symbol());
  if (is_ac)
    build_leaps();
  return true;
}

HuffmanCode::Symbol HuffmanCode::symbol(uint32_t code, int length, bool positive) const {
  const uint8_t value = values_[first_value_[length] + code - first_code_[length]];
  const uint32_t zeros = value >> 4, size = value & 15;
  const bool ends_block = is_ac_ && size == 0 && zeros != 15;
  const uint32_t lowest = positive ? 0 : (1u << size) - 1;
  return {length + size, ends_block ? end_advance : zeros + 1, -(code << size) - lowest};
}

HuffmanCode::Symbol HuffmanCode::long_symbol(uint64_t coming) const {
  for (int length = index_bits; length <= 16; ++length)
    if (const auto code = uint32_t(coming >> (64 - length)); code < end_code_[length])
      return symbol(code, length, coming >> (63 - length) & 1);
  return {};
}

void HuffmanCode::build_leaps() {
  leaps_[1] = 0;
  for (int width = 1; width <= index_bits; ++width) {
    Leap *next = &leaps_[size_t{1} << width], *const end = next + (size_t{1} << width);
    for (int length = 1; length <= width; ++length)
      for (uint32_t code = first_code_[length]; code < end_code_[length]; ++code) {
        const Symbol first = symbol(code, length, true);
        const bool is_last = first.advance() == end_advance;
        const auto leap = Leap((is_last ? leap_ends_block : first.advance()) * 64 + first.bits());
        const size_t left = size_t{1} << (is_last ? 0 : std::max(width - int(first.bits()), 0));
        const Leap *const rest = &leaps_[left];
        for (const Leap *stop = next + (size_t{1} << (width - length)); next < stop;)
          next = std::transform(rest, rest + left, next, [&](Leap more) { return leap + more; });
      }
    std::fill(next, end, width == index_bits ? 2 * block_size * 64 : 0);
  }
}

} // namespace tonearm
