// An epoch that takes a given number of records from each of several parts. Like a Shuffle, any
// stretch of it costs no memory. Saved loader state depends on it.
#pragma once

#include <span>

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

  // `length` is the sum of the counts, and is below 2^32.
  Mix(std::span<const MixPart> parts, uint64_t length, bool shuffles, uint64_t seed, uint64_t epoch)
      : parts_(parts), length_(length), shuffles_(shuffles), seed_(seed), epoch_(epoch) {}

  // Each part in turn is spread evenly over the positions that the earlier ones have left. So its
  // records come in the order of its passes, and every batch has about its share.
  Item operator()(uint64_t position) const {
    uint64_t left = length_, start = 0;
    for (size_t number = 0;; ++number) {
      const MixPart &part = parts_[number];
      const uint64_t along = position * part.count + hash_of(seed_, epoch_, number) % left;
      if (along % left + part.count >= left)
        return item_of(number, start, part.offset + along / left);
      position -= along / left;
      left -= part.count;
      start += part.size;
    }
  }

private:
  Item item_of(size_t number, uint64_t start, uint64_t turn) const {
    const MixPart &part = parts_[number];
    const uint64_t passes = turn / part.size;
    const auto shuffle = [&](uint64_t pass) {
      return Shuffle(part.size, hash_of(seed_, number), pass);
    };
    const uint64_t own =
        shuffles_ ? shuffle(part.pass + passes)(turn % part.size) : turn % part.size;
    const bool came_in_last_epoch =
        passes && (shuffles_ ? shuffle(part.pass).inverse(own) : own) < part.offset;
    return {start + own, passes - came_in_last_epoch};
  }

  std::span<const MixPart> parts_;
  uint64_t length_;
  bool shuffles_;
  uint64_t seed_, epoch_;
};

} // namespace tonearm
