#include "loading/worker.hpp"

#include "base/random.hpp"

namespace tonearm {
namespace {

constexpr size_t max_collated_buffers = 4;

// `total` runs over the views.
void require_within_limit(Shape shape, size_t count, uint64_t &total) {
  if ((total += shape.bytes() * count) > limits::batch_bytes)
    throw UnsupportedRecord(FailureKind::over_limit, "a batch of " + std::to_string(count) +
                                                         " images of " + describe(shape.size) +
                                                         " is " + limits::over_batch_bytes());
}

// Failed slots have no size, so they add nothing.
Size padded_size(std::span<const Size> sizes, int multiple) {
  Size largest;
  for (const auto [height, width] : sizes)
    largest = {std::max(largest.height, height), std::max(largest.width, width)};
  const auto rounded = [&](int side) { return (side + multiple - 1) / multiple * multiple; };
  return {rounded(largest.height), rounded(largest.width)};
}

template <typename T> const T &of_part(const std::vector<T> &layouts, size_t part) {
  return layouts.at(layouts.size() == 1 ? 0 : part);
}

} // namespace

Worker::Worker(const Job &job, OpenFiles *files, PythonCallbacks &callbacks,
               SampleCallback apply_to_sample)
    : job_(job), callbacks_(callbacks), apply_to_sample_(std::move(apply_to_sample)),
      reader_(job.table, files), seek_files_(job.table, job.seek_files),
      input_(job.views.empty() ? DecodeOptions{} : job.views[0].plan.decode, callbacks) {
  input_.keep_seek_points_in(&seek_files_);
  for (const View &view : job.views)
    renderers_.emplace_back(view.plan);
  movers_.resize(job.targets.size());
  mover_layouts_.resize(job.targets.size());
}

void Worker::fill(Batch &batch, size_t slot) {
  lap(nullptr);
  try {
    open_record(batch, slot);
    if (!batch.pieces.empty())
      for (size_t column = 0; column < batch.columns.size(); ++column)
        batch.pieces[slot]->columns[column][0] = batch.columns[column][slot];
    if (!job_.layouts.empty())
      render(batch, slot);
  } catch (const std::exception &) {
    for (BatchBuffer &buffer : batch.buffers)
      buffer.set_size(slot, {});
    batch.slots[slot].error = std::current_exception();
  }
}

void Worker::open_record(Batch &batch, size_t slot) {
  if (const auto *kept = job_.cache ? job_.cache->find(batch.slots[slot].record) : nullptr)
    open_kept(*kept, batch, slot);
  else if (Record &record = read(batch, slot); !job_.layouts.empty())
    open(record, batch, slot);
}

Record &Worker::read(Batch &batch, size_t slot) {
  const Slot &sample = batch.slots[slot];
  Record &record = sample.given ? *sample.given : reader_.open(sample.record, sample.frames);
  if (!job_.layouts.empty())
    seek_files_.begin_record(sample.record, sample.given ? Bytes() : reader_.payload());
  for (size_t column = 0; column < job_.column_keys.size(); ++column)
    batch.columns[column][slot] = FeatureValue(record.get(job_.column_keys[column]));
  lap(&Timers::reading);
  return record;
}

void Worker::open(Record &record, const Batch &batch, size_t slot) {
  const int64_t number = batch.slots[slot].record;
  const size_t part = job_.part_of(number);
  open_image(job_.layouts[part].layout, record, input_, scratch_);
  if (!job_.cache || !job_.cache->has_room({input_.size(), job_.views[0].plan.decode.channels}))
    return read_targets(record, part);
  PixelCache::Details details{{}, input_.orientation(), {}};
  for (const auto &column : batch.columns)
    details.features.push_back(column[slot]);
  if (reads_targets()) {
    details.for_targets = for_targets_ = std::make_shared<OwnedRecord>();
    CopyingRecord copying(record, *for_targets_);
    read_targets(copying, part);
  }
  job_.cache->keep(number, input_.whole(), std::move(details));
}

void Worker::open_kept(const PixelCache::Kept &kept, Batch &batch, size_t slot) {
  for (size_t column = 0; column < kept.features.size(); ++column)
    batch.columns[column][slot] = kept.features[column];
  input_.open_decoded(kept.image, kept.orientation);
  if (kept.for_targets)
    read_targets(*kept.for_targets, job_.part_of(batch.slots[slot].record));
}

void Worker::read_targets(Record &record, size_t part) {
  if (!reads_targets())
    return;
  if (!job_.boxes_for_draws.empty())
    boxes_for_draws_ = read_boxes(of_part(job_.boxes_for_draws, part), record, input_.stored_size(),
                                  target_scratch_);
  for (size_t target = 0; target < movers_.size(); ++target) {
    const TargetLayout &layout = of_part(job_.targets[target], part);
    if (mover_layouts_[target] != &layout) {
      movers_[target] = mover_for(layout, job_.views.at(0).plan.decode, callbacks_);
      mover_layouts_[target] = &layout;
    }
    movers_[target]->read(record, input_);
  }
  lap(&Timers::decoding);
}

void Worker::render(Batch &batch, size_t slot) {
  batch.original_sizes[slot] = input_.size();
  // Decoding all that is needed now saves decoding each part separately.
  std::optional<Rect> shared;
  uint64_t foreseen_bytes = 0, actual_bytes = 0;
  for (size_t view = 0; view < renderers_.size(); ++view) {
    // What a mosaic needs of the image is not known until its tiles are drawn.
    if (job_.views[view].plan.has_mosaic())
      continue;
    const uint64_t key = extend_hash(batch.slots[slot].sample_key, job_.views[view].number);
    const Renderer::Need need =
        renderers_[view].prepare(input_, key, {boxes_for_draws_, batch.bucket});
    if (job_.views[view].plan.runs.size() == 1)
      require_within_limit({need.size, job_.views[view].plan.decode.channels}, batch.slots.size(),
                           foreseen_bytes);
    if (need.reduction == 1)
      shared = shared ? shared->joined(need.window) : need.window;
  }
  if (job_.display)
    input_.whole();
  else if (shared)
    input_.hold(*shared);

  const auto write = [&](Canvas &canvas, const View &view, size_t buffer, std::optional<Depth> as) {
    Shape shape = canvas.shape();
    shape.depth = as.value_or(shape.depth);
    require_within_limit(shape, batch.slots.size(), actual_bytes);
    batch.buffers[buffer].set_size(slot, shape.size);
    if (job_.pad_multiple)
      hold(canvas, shape.depth, batch.held[buffer][slot]);
    else if (uint8_t *out = batch.buffers[buffer].slot_memory(slot, shape, *view.pool))
      canvas.write(out, shape.depth, view.planar);
    lap(&Timers::transforming);
  };
  for (size_t number = 0; number < renderers_.size(); ++number) {
    const View &view = job_.views[number];
    write(make_sample(batch, slot, number), view, number, view.plan.cast);
  }
  // A partner may have been opened since.
  if (job_.display && job_.pieces_per_sample() > 1)
    open_record(batch, slot);
  if (job_.display)
    write(renderers_[0].display(input_.whole(), batch.buffers[0].sizes()[slot]), *job_.display,
          renderers_.size(), Depth::uint8);
}

void Worker::hold(Canvas &canvas, Depth depth, HeldImage &held) {
  if (!collated_.empty()) {
    held.memory = std::move(collated_.front());
    collated_.pop_front();
  }
  held.pixels = canvas.hand_over(held.memory);
  held.tone = canvas.deferred_tone();
  held.depth = depth;
}

void Worker::collate(Batch &batch, size_t slot) {
  if (batch.slots[slot].error)
    return;
  lap(nullptr);
  try {
    uint64_t bytes = 0;
    for (size_t number = 0; number < batch.buffers.size(); ++number) {
      const View &view = number < job_.views.size() ? job_.views[number] : *job_.display;
      BatchBuffer &buffer = batch.buffers[number];
      HeldImage held = std::move(batch.held[number][slot]);
      const Shape shape{padded_size(buffer.sizes(), job_.pad_multiple), held.pixels.channels,
                        held.depth};
      require_within_limit(shape, batch.slots.size(), bytes);
      collating_.begin(held.pixels, Rect::whole(held.pixels.size));
      if (held.tone)
        collating_.tone() = *held.tone;
      if (uint8_t *out = buffer.slot_memory(slot, shape, *view.pool))
        collating_.write(out, shape.size, shape.depth, view.planar);
      if (collated_.size() < max_collated_buffers)
        collated_.push_back(std::move(held.memory));
    }
  } catch (const std::exception &) {
    batch.slots[slot].error = std::current_exception();
  }
  lap(&Timers::transforming);
}

void Worker::lap(std::atomic<int64_t> Timers::*timer) {
  if (!job_.timers)
    return;
  const auto now = std::chrono::steady_clock::now();
  if (timer)
    (*job_.timers).*timer += std::chrono::nanoseconds(now - lap_began_).count();
  lap_began_ = now;
}

} // namespace tonearm
