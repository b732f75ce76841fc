// What one progressive scan says about one block (ITU-T T.81, annex G).
#pragma once

#include "codecs/jpeg/damage.hpp"
#include "codecs/jpeg/progressive_scans.hpp"

namespace tonearm {

struct ProgressiveBlock {
  // Bit k is set if coefficient k of the zigzag is not zero. A later scan cannot be read without
  // that, and needs no more.
  uint64_t nonzero;
  // Null outside the window.
  int16_t *coefficients;
};

// All that is needed to read a scan from an MCU onwards.
struct ScanCursor {
  uint32_t position = 0;
  // How many of the coming blocks have no new coefficient in the band.
  uint16_t empty_blocks = 0;
  // For each part of the scan, the last DC coefficient.
  std::array<int16_t, MAX_COMPS_IN_SCAN> dc{};
};

// A local variable, so that its state stays in registers. It reads at most one block past the data.
class BlockReader {
public:
  BlockReader(const ProgressiveScan &scan, const uint8_t *data, const ScanCursor &cursor)
      : data_(data), first_(scan.first), last_(scan.last), unit_(1 << scan.low_bit),
        band_(~uint64_t{0} >> (63 - scan.last) & ~uint64_t{0} << scan.first),
        position_(cursor.position), empty_blocks_(cursor.empty_blocks) {}

  size_t position() const { return position_; }
  void save(ScanCursor &cursor) const {
    cursor.position = uint32_t(position_);
    cursor.empty_blocks = uint16_t(empty_blocks_);
  }

  ScanFault first_dc(const ScanCode &code, int16_t &dc, ProgressiveBlock &block) {
    const uint64_t coming = bits_at(data_, position_);
    const ScanCode::Entry entry = code.at(coming);
    const int sum = dc + entry.number(coming);
    position_ += entry.bits;
    dc = int16_t(sum);
    if (block.coefficients)
      block.coefficients[0] = int16_t(sum * unit_);
    return entry.kind == Kind::unknown ? ScanFault::unknown_code
           : sum != dc                 ? ScanFault::beyond_band
                                       : ScanFault::none;
  }

  void refine_dc(ProgressiveBlock &block) {
    if (block.coefficients)
      block.coefficients[0] |= int16_t(int(bits_at(data_, position_) >> 63) * unit_);
    ++position_;
  }

  // `is_kept` says whether the block has `coefficients`.
  template <bool is_kept> ScanFault first_ac(const ScanCode &code, ProgressiveBlock &block) {
    if (empty_blocks_ > 0) {
      --empty_blocks_;
      return ScanFault::none;
    }
    uint64_t nonzero = block.nonzero, ahead = bits_at(data_, position_);
    for (size_t k = first_; k <= last_; ++k) {
      // The lookup uses what is left of the last load, so that it need not wait for this one.
      const ScanCode::Entry entry = code.at(ahead);
      const uint64_t coming = bits_at(data_, position_);
      ahead = coming << entry.bits;
      position_ += entry.bits;
      k += entry.zeros;
      if (entry.kind == Kind::number) [[likely]] {
        if (k > last_) [[unlikely]]
          return ScanFault::beyond_band;
        nonzero |= uint64_t{1} << k;
        if constexpr (is_kept)
          block.coefficients[zigzag[k]] = int16_t(entry.number(coming) * unit_);
      } else if (entry.kind == Kind::end_of_band) {
        empty_blocks_ = (1u << entry.size) + entry.following(coming) - 1;
        break;
      } else if (entry.kind == Kind::unknown) {
        return ScanFault::unknown_code;
      }
    }
    block.nonzero = nonzero;
    return ScanFault::none;
  }

  // Each coefficient that is not zero gets one more bit. Those bits lie between the codes for the
  // new coefficients, and are passed over by counting, then applied together.
  template <bool is_kept> ScanFault refine_ac(const ScanCode &code, ProgressiveBlock &block) {
    const uint64_t old = block.nonzero & band_;
    uint64_t corrections = 0;
    size_t k = first_;
    if (empty_blocks_ > 0)
      --empty_blocks_;
    else if (const ScanFault fault = add_coefficients<is_kept>(code, block, k, corrections);
             fault != ScanFault::none)
      return fault;
    take<is_kept>(std::popcount(old >> 1 >> (k - 1)), corrections);
    if (is_kept && corrections)
      correct(block.coefficients, old, corrections);
    return ScanFault::none;
  }

private:
  using Kind = ScanCode::Kind;
  // There is room for the longest run of zeros after the last one.
  using Places = std::array<uint8_t, block_size + 16>;

  // The places of each byte's set bits, one in each byte of a word.
  static constexpr auto places_in_byte = [] {
    std::array<uint64_t, 256> places{};
    for (size_t byte = 0; byte < places.size(); ++byte)
      for (int bit = 7; bit >= 0; --bit)
        if (byte >> bit & 1)
          places[byte] = places[byte] << 8 | bit;
    return places;
  }();

  // The places of the set bits, followed by some that are beyond any band.
  static void list_places(uint64_t bits, Places &places) {
    uint8_t *next = places.data();
#pragma GCC unroll 8
    for (uint64_t byte = 0; byte < 8; ++byte, bits >>= 8) {
      const uint64_t eight = places_in_byte[bits & 255] + byte * 0x0808'0808'0808'0808;
      std::memcpy(next, &eight, sizeof eight);
      next += std::popcount(bits & 255);
    }
    std::memset(next, block_size, 16);
  }

  template <bool is_kept>
  ScanFault add_coefficients(const ScanCode &code, ProgressiveBlock &block, size_t &k,
                             uint64_t &corrections) {
    Places zeros;
    uint64_t nonzero = block.nonzero, ahead = bits_at(data_, position_);
    list_places(~nonzero & band_, zeros);
    for (const uint8_t *zero = zeros.data(); k <= last_;) {
      const ScanCode::Entry entry = code.at(ahead);
      const uint64_t coming = bits_at(data_, position_);
      position_ += entry.bits;
      const size_t place = zero[entry.zeros];
      if (entry.kind != Kind::number || place > last_) [[unlikely]] {
        if (entry.kind == Kind::end_of_band) {
          empty_blocks_ = (1u << entry.size) + entry.following(coming) - 1;
          break;
        }
        if (entry.kind != Kind::sixteen_zeros)
          return entry.kind == Kind::unknown ? ScanFault::unknown_code : ScanFault::beyond_band;
        if (place > last_)
          break;
      } else {
        nonzero |= uint64_t{1} << place;
        if constexpr (is_kept)
          block.coefficients[zigzag[place]] =
              int16_t((int(coming >> (63 - entry.bits) & 2) - 1) * unit_);
      }
      const size_t passed = place - (k + entry.zeros), used = entry.bits + passed;
      take<is_kept>(passed, corrections);
      ahead = coming << used % 64;
      if (used > 40) [[unlikely]]
        ahead = bits_at(data_, position_);
      zero += entry.zeros + 1;
      k = place + 1;
    }
    block.nonzero = nonzero;
    return ScanFault::none;
  }

  // Shifts the next `count` bits into `bits`.
  template <bool is_kept> void take(size_t count, uint64_t &bits) {
    if constexpr (is_kept) {
      if (count > 56) [[unlikely]] {
        bits = bits << 8 | bits_at(data_, position_) >> 56;
        position_ += 8;
        count -= 8;
      }
      bits = bits << count | bits_at(data_, position_) >> 1 >> (63 - count);
    }
    position_ += count;
  }

  // The last of the `old` coefficients has the lowest bit of `corrections`.
  void correct(int16_t *coefficients, uint64_t old, uint64_t corrections) const {
    for (corrections <<= 64 - std::popcount(old); old; old &= old - 1, corrections <<= 1) {
      int16_t &value = coefficients[zigzag[std::countr_zero(old)]];
      const int sign = value >> 15, step = unit_ & int(int64_t(corrections) >> 63);
      value = int16_t(value + ((step ^ sign) - sign));
    }
  }

  const uint8_t *const data_;
  const size_t first_, last_;
  const int unit_;
  const uint64_t band_;
  size_t position_;
  uint32_t empty_blocks_;
};

} // namespace tonearm
