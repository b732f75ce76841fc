// An epoch that takes a given number of records from each of several parts. Like a Shuffle, any
// stretch of it costs no memory. Saved loader state depends on it.
#pragma once

#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "loading/shuffle.hpp"

namespace tonearm {

// A part is an endless series of passes over its records, which each epoch takes up where the one
// before left off.
struct MixPart {
  uint64_t size;
  // How many records this epoch takes, the pass that it begins in, and how far into that.
  uint64_t count, pass, offset;
};

class Mix {
public:
  struct Item {
    // Among the records of all the parts, in turn.
    uint64_t place;
    // How many times it has already come in this epoch.
    uint64_t occurrence;
  };

  // The counts add up to less than 2^32.
  Mix(std::span<const MixPart> parts, bool shuffles, uint64_t seed, uint64_t epoch)
      : shuffles_(shuffles) {
    uint64_t left = 0, start = 0;
    for (const MixPart &part : parts)
      left += part.count;
    for (size_t number = 0; number < parts.size(); start += parts[number++].size) {
      const MixPart &part = parts[number];
      if (!part.count)
        continue;
      const uint64_t key = hash_of(seed, number), phase = hash_of(seed, epoch, number) % left;
      const Shuffle first(part.size, key, part.pass);
      parts_.push_back({part, start, left, phase, key, first, first});
      left -= part.count;
    }
  }

  // Each part in turn is spread evenly over the positions that the earlier ones have left. So its
  // records come in the order of its passes, and every batch has about its share.
  Item operator()(uint64_t position) {
    for (Part &part : parts_) {
      const uint64_t along = position * part.count + part.phase;
      if (along % part.left + part.count >= part.left)
        return item_of(part, part.offset + along / part.left);
      position -= along / part.left;
    }
    throw std::out_of_range("the position lies outside the epoch");
  }

private:
  struct Part : MixPart {
    uint64_t start, left, phase, key;
    // Of the epoch's first pass, and of the one that is `passes` later.
    Shuffle first, latest;
    uint64_t passes = 0;
  };

  Item item_of(Part &part, uint64_t turn) const {
    const uint64_t passes = turn / part.size;
    if (std::exchange(part.passes, passes) != passes)
      part.latest = Shuffle(part.size, part.key, part.pass + passes);
    const uint64_t own = shuffles_ ? part.latest(turn % part.size) : turn % part.size;
    const bool came_in_last_epoch =
        passes && part.offset && (shuffles_ ? part.first.inverse(own) : own) < part.offset;
    return {part.start + own, passes - came_in_last_epoch};
  }

  std::vector<Part> parts_;
  bool shuffles_;
};

} // namespace tonearm
