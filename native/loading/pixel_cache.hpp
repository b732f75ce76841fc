// Decoded images that are kept from one epoch to the next.
#pragma once

#include <atomic>
#include <vector>

#include "base/image.hpp"
#include "loading/feature_value.hpp"

namespace tonearm {

// Nothing is evicted: each record comes once an epoch, so that could only lower the hit rate.
// There is no lock, which a fork could leave held.
class PixelCache {
public:
  // What later epochs need of a record besides its pixels.
  struct Details {
    std::vector<FeatureValue> features;
    int orientation = 1;
    // What the job's targets read.
    std::shared_ptr<OwnedRecord> for_targets;
  };
  struct Kept : Details {
    Image image;
    std::unique_ptr<uint8_t[]> memory;
  };

  PixelCache(int64_t records, uint64_t budget);
  PixelCache(const PixelCache &) = delete;
  ~PixelCache();

  const Kept *find(int64_t record) const {
    return uint64_t(record) < kept_.size() ? kept_[record].load(std::memory_order_acquire)
                                           : nullptr;
  }
  // Asked before a whole image is decoded only to be kept.
  bool has_room(Shape shape);
  void keep(int64_t record, const Image &image, Details details);

  uint64_t used() const { return used_; }
  bool has_overflowed() const { return overflowed_; }

private:
  const uint64_t budget_;
  std::vector<std::atomic<const Kept *>> kept_;
  std::atomic<uint64_t> used_;
  std::atomic<bool> overflowed_{false};
};

} // namespace tonearm
