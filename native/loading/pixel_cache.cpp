#include "loading/pixel_cache.hpp"

namespace tonearm {
namespace {

uint64_t cost_of(Shape shape) { return shape.bytes() + Buffer::slack + sizeof(PixelCache::Kept); }

} // namespace

PixelCache::PixelCache(int64_t records, uint64_t budget)
    : budget_(budget), kept_(records * sizeof(void *) <= budget ? records : 0),
      used_(kept_.size() * sizeof(void *)) {}

PixelCache::~PixelCache() {
  for (const auto &slot : kept_)
    delete slot.load();
}

bool PixelCache::has_room(Shape shape) {
  if (!kept_.empty() && used_ + cost_of(shape) <= budget_)
    return true;
  overflowed_ = true;
  return false;
}

void PixelCache::keep(int64_t record, const Image &image, Details details) {
  uint64_t cost = cost_of(image) + (details.for_targets ? details.for_targets->bytes() : 0);
  for (const FeatureValue &feature : details.features)
    cost += feature.bytes();
  if ((used_ += cost) > budget_) {
    used_ -= cost;
    overflowed_ = true;
    return;
  }
  auto kept = std::make_unique<Kept>();
  kept->memory.reset(new uint8_t[image.bytes() + Buffer::slack]);
  kept->image = Image::packed(image, kept->memory.get());
  static_cast<Details &>(*kept) = std::move(details);
  copy_pixels(image, kept->image);
  if (const Kept *absent = nullptr; kept_[record].compare_exchange_strong(absent, kept.get()))
    (void)kept.release();
  else
    used_ -= cost;
}

} // namespace tonearm
