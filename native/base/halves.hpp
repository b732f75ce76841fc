// The two 16-bit floats. Both round to the nearest, and ties to even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tonearm {

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value), size = all & 0x7FFFFFFF;
    // Adding a half pushes a small number's digits to where a subnormal keeps them.
    const uint32_t small = std::bit_cast<uint32_t>(std::abs(value) + 0.5f) & 0x7FF;
    const uint32_t usual = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const uint32_t not_a_number = 0x7E00 | (size >> 13 & 0x3FF);
    bits = uint16_t((all >> 16 & 0x8000) | (size > 0x7F800000    ? not_a_number
                                            : size < (113 << 23) ? small
                                                                 : std::min(usual, 0x7C00u)));
  }

  explicit operator float() const {
    // In a float's places, the bits are the same number with an exponent that is 112 too low.
    const uint32_t moved = uint32_t(bits & 0x7FFF) << 13;
    const bool finite = (bits & 0x7C00) != 0x7C00;
    const float size =
        finite ? std::bit_cast<float>(moved) * 0x1p112f : std::bit_cast<float>(moved | 0x7F800000);
    return bits & 0x8000 ? -size : size;
  }
};

struct BrainHalf {
  uint16_t bits;

  BrainHalf() = default;
  explicit BrainHalf(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    bits = uint16_t((value != value ? all | 0x400000 : all + 0x7FFF + (all >> 16 & 1)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

// In this order of arguments, NaN becomes zero.
inline uint8_t nearest_level(float value) {
  return uint8_t(std::min(std::max(0.0f, value), 255.0f) + 0.5f);
}

} // namespace tonearm
