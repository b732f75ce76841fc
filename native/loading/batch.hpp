// One batch being filled. Each slot is written by exactly one thread.
#pragma once

#include <chrono>
#include <deque>
#include <exception>
#include <mutex>

#include "base/blocks.hpp"
#include "loading/layout.hpp"
#include "loading/pixel_cache.hpp"
#include "recipes/plan.hpp"
#include "records/frames.hpp"
#include "targets/merging.hpp"

namespace tonearm {

// One recipe's images.
struct View {
  RenderPlan plan;
  // Keeps this view's random draws apart from the others'.
  uint64_t number = 0;
  bool planar = false;
  std::shared_ptr<BlockPool> pool = std::make_shared<BlockPool>();
  // Whether each sample's geometry is recorded, and which of the job's targets then follow it.
  bool is_traced = false;
  std::vector<size_t> targets{};
};

// Nanoseconds that all threads together have spent on each part of the work.
struct Timers {
  std::atomic<int64_t> reading{0}, decoding{0}, transforming{0};
};

// The form of the images from the end of the part before, up to the record `end`.
struct PartLayout {
  int64_t end;
  Layout layout;
};

// What to do with every record. It does not change once work has begun.
struct Job {
  const Table &table;
  // One for each dataset that was joined. With none, there is no view and no image is decoded.
  std::vector<PartLayout> layouts;
  // All decode alike.
  std::vector<View> views;
  std::vector<std::string> column_keys;
  // The whole image, at the first view's size. Its plan is not used.
  std::optional<View> display;
  std::shared_ptr<PixelCache> cache;
  std::shared_ptr<Timers> timers;
  // Each has one layout for all the parts, or one of the same kind for each.
  std::vector<std::vector<TargetLayout>> targets{};
  // The same, for recipes whose draws depend on where the objects are. For others it is empty.
  std::vector<BoxLayout> boxes_for_draws{};
  // If not zero, a batch's images are padded to its largest, rounded up to a multiple of this.
  int pad_multiple = 0;
  // By shard, the file that keeps its JPEGs' seek points. See SeekFiles.
  std::vector<std::string> seek_files{};

  // How many records a sample may hold, or zero if Python needs no account of them.
  size_t pieces_per_sample() const;
  size_t part_of(int64_t record) const {
    const auto last = layouts.end() - 1;
    return std::ranges::upper_bound(layouts.begin(), last, record, {}, &PartLayout::end) -
           layouts.begin();
  }
};

// An image that waits for the rest of its batch, whose padded size is not yet known. Its last tone
// change waits too, so that it is usually held as bytes.
struct HeldImage {
  Buffer memory;
  Image pixels;
  std::optional<Tone> tone;
  Depth depth = Depth::uint8;
};

// Images side by side. Their shape is not known until the first is ready.
class BatchBuffer {
public:
  explicit BatchBuffer(size_t slots) : shapes_(slots), sizes_(slots) {}

  // Null if the buffer has another shape, which shape_of() then shows.
  uint8_t *slot_memory(size_t slot, Shape shape, BlockPool &pool);

  // Each image's own size, whether or not the batch is padded.
  void set_size(size_t slot, Size size) { sizes_[slot] = size; }
  std::span<const Size> sizes() const { return sizes_; }

  Shape shape() const { return shape_; }
  Shape shape_of(size_t slot) const { return shapes_[slot]; }
  const std::shared_ptr<uint8_t> &memory() const { return memory_; }

private:
  std::mutex mutex_;
  std::atomic<bool> ready_{false};
  Shape shape_;
  std::vector<Shape> shapes_;
  std::vector<Size> sizes_;
  std::shared_ptr<uint8_t> memory_;
};

struct Slot {
  int64_t record;
  // Still to be extended by the view's number.
  uint64_t sample_key;
  // Without either, the record is read from its file.
  const Frames *frames = nullptr;
  Record *given = nullptr;
  std::exception_ptr error;
};

struct TracedSample {
  // These two mean nothing in a recipe with a join.
  Matrix transform;
  Point crop_offset;
  Targets targets;
};

struct Batch {
  Batch(const Job &job, std::vector<Slot> new_slots);
  Batch(const Batch &) = delete;

  std::vector<Slot> slots;
  std::vector<std::shared_ptr<Frames>> fetched;
  std::vector<std::vector<FeatureValue>> columns;
  // One for each view, then the display's.
  std::deque<BatchBuffer> buffers;
  // By buffer and slot, if the batch is padded.
  std::vector<std::vector<HeldImage>> held;
  // By view and slot. Empty for a view that is not traced.
  std::vector<std::vector<TracedSample>> traced;
  // The size that `cover` takes.
  Size bucket;
  // By slot, the image's size before any op.
  std::vector<Size> original_sizes;
  // By slot, a batch of the records that the sample is made of, with their columns and failures.
  // Its own comes first. A partner that was not drawn has a negative number.
  std::vector<std::shared_ptr<Batch>> pieces;
  // In such a batch, Python's number for what its functions have returned for the sample.
  int64_t returned = -1;

  // `partners` has each slot's in turn.
  void add_pieces(const Job &job, std::span<const int64_t> partners);
};

// Runs the user function with this number on an image and its targets. The new image lies in the
// buffer.
using SampleCallback = std::function<Sample(
    int, const Sample &, const std::shared_ptr<Batch> &pieces, uint64_t seed, Buffer &)>;

} // namespace tonearm
