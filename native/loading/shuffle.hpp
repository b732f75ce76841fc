// An epoch's order as a keyed bijection: any stretch of it costs no memory and no set-up.
// Saved loader state depends on it, so a change here needs a new state version.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "base/random.hpp"

namespace tonearm {

// A Feistel network over the next power of two, repeated until it lands below `count`.
class Shuffle {
public:
  Shuffle(uint64_t count, uint64_t seed, uint64_t epoch) : count_(count) {
    // With narrower halves, some orders of a small set would be much likelier than others.
    const int bits = std::max(int(std::bit_width(count - 1)), 8);
    low_bits_ = bits / 2;
    low_mask_ = (uint64_t{1} << low_bits_) - 1;
    high_mask_ = (uint64_t{1} << (bits - low_bits_)) - 1;
    const uint64_t key = hash_of(seed, epoch, count);
    for (size_t round = 0; round < keys_.size(); ++round)
      keys_[round] = extend_hash(key, round);
  }

  // `position` is below `count`.
  uint64_t operator()(uint64_t position) const {
    do {
      uint64_t low = position & low_mask_, high = position >> low_bits_;
      for (size_t round = 0; round < keys_.size(); round += 2) {
        high ^= scramble(low ^ keys_[round]) & high_mask_;
        low ^= scramble(high ^ keys_[round + 1]) & low_mask_;
      }
      position = high << low_bits_ | low;
    } while (position >= count_);
    return position;
  }

  uint64_t inverse(uint64_t place) const {
    do {
      uint64_t low = place & low_mask_, high = place >> low_bits_;
      for (size_t round = keys_.size(); round > 0; round -= 2) {
        low ^= scramble(high ^ keys_[round - 1]) & low_mask_;
        high ^= scramble(low ^ keys_[round - 2]) & high_mask_;
      }
      place = high << low_bits_ | low;
    } while (place >= count_);
    return place;
  }

private:
  uint64_t count_, low_mask_, high_mask_;
  int low_bits_;
  std::array<uint64_t, 8> keys_;
};

} // namespace tonearm
