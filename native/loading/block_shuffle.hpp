// An epoch's order for storage where seeks cost. Saved loader state depends on it.
#pragma once

#include "loading/shuffle.hpp"

namespace tonearm {

// Blocks of neighbouring records are shuffled, and so is each one's inside. That sequence is cut
// into equal lanes, which take turns: so at any time one block of each lane is in use, and the
// lanes move on to their next blocks at different times.
class BlockShuffle {
public:
  static constexpr uint64_t lanes = 128;

  BlockShuffle(uint64_t count, uint64_t block, uint64_t seed, uint64_t epoch)
      : count_(count), block_(block), full_blocks_(count / block),
        key_(hash_of(seed, epoch, block)), blocks_(std::max<uint64_t>(full_blocks_, 1), key_, 0) {
    // From a random start, or the short block would always end the epoch.
    uint64_t start = scramble(key_) % count;
    for (uint64_t lane = 0; lane < lanes; ++lane) {
      starts_[lane] = start;
      start += count / lanes + (lane_of(lane) < count % lanes);
    }
  }

  // With its bits reversed, any few neighbouring positions are spread evenly over the lanes.
  static uint64_t lane_of(uint64_t position) {
    uint64_t lane = 0;
    for (uint64_t bit = 1; bit < lanes; bit <<= 1)
      lane = lane << 1 | ((position & bit) != 0);
    return lane;
  }

  // `position` is below `count`.
  uint64_t operator()(uint64_t position) const {
    const uint64_t along = (starts_[lane_of(position)] + position / lanes) % count_;
    const bool is_full = along / block_ < full_blocks_;
    const uint64_t chosen = is_full ? blocks_(along / block_) : full_blocks_;
    const Shuffle inside(is_full ? block_ : count_ % block_, key_, chosen + 1);
    return chosen * block_ + inside(along % block_);
  }

private:
  uint64_t count_, block_, full_blocks_, key_;
  Shuffle blocks_;
  std::array<uint64_t, lanes> starts_;
};

} // namespace tonearm
