#include "loading/worker.hpp"

#include "base/random.hpp"

namespace tonearm {
namespace {

// `total` runs over the views.
void require_within_limit(Shape shape, size_t count, uint64_t &total) {
  if ((total += shape.bytes() * count) > limits::batch_bytes)
    throw Refusal(FailureKind::over_limit, "a batch of " + std::to_string(count) + " images of " +
                                               describe(shape.size) + " is " +
                                               limits::over_batch_bytes());
}

} // namespace

Worker::Worker(const Job &job, OpenFiles *files, PythonCallbacks &callbacks)
    : job_(job), reader_(job.table, files),
      picture_(job.views.empty() ? DecodeOptions{} : job.views[0].plan.decode, callbacks) {
  for (const View &view : job.views)
    renderers_.emplace_back(view.plan, callbacks);
}

void Worker::fill(Batch &batch, size_t slot) {
  lap(nullptr);
  try {
    if (const auto *kept = job_.cache ? job_.cache->find(batch.slots[slot].record) : nullptr) {
      for (size_t column = 0; column < kept->features.size(); ++column)
        batch.columns[column][slot] = kept->features[column];
      picture_.open_decoded(kept->image);
    } else {
      read(batch, slot);
      if (!job_.layout)
        return;
      open_picture(job_.layout->of(batch.slots[slot].record), example_, picture_, scratch_);
      if (job_.cache)
        keep_picture(batch, slot);
    }
    render(batch, slot);
  } catch (const std::exception &) {
    batch.slots[slot].error = std::current_exception();
  }
}

void Worker::read(Batch &batch, size_t slot) {
  const Slot &sample = batch.slots[slot];
  example_.parse(sample.frames ? sample.frames->payload(sample.record)
                               : reader_.read(sample.record));
  for (size_t column = 0; column < job_.column_keys.size(); ++column)
    batch.columns[column][slot] = FeatureValue(example_.get(job_.column_keys[column]));
  lap(&Timers::reading);
}

void Worker::keep_picture(const Batch &batch, size_t slot) {
  if (!job_.cache->has_room({picture_.size(), job_.views[0].plan.decode.channels}))
    return;
  std::vector<FeatureValue> features;
  for (const auto &column : batch.columns)
    features.push_back(column[slot]);
  try {
    job_.cache->keep(batch.slots[slot].record, picture_.whole(), std::move(features));
  } catch (const BadRecord &) {
    // With no cache, damage that lies outside the recipe's window would have done no harm.
    open_picture(job_.layout->of(batch.slots[slot].record), example_, picture_, scratch_);
  }
}

void Worker::render(Batch &batch, size_t slot) {
  // Decoding all that is needed now saves decoding each part separately.
  std::optional<Rect> shared;
  uint64_t foreseen_bytes = 0, actual_bytes = 0;
  for (size_t view = 0; view < renderers_.size(); ++view) {
    const uint64_t key = extend_hash(batch.slots[slot].sample_key, job_.views[view].number);
    const Renderer::Need need = renderers_[view].prepare(picture_, key);
    if (job_.views[view].plan.runs.size() == 1)
      require_within_limit({need.size, job_.views[view].plan.decode.channels}, batch.slots.size(),
                           foreseen_bytes);
    if (need.reduction == 1)
      shared = shared ? shared->joined(need.window) : need.window;
  }
  if (job_.display)
    picture_.whole();
  else if (shared)
    picture_.hold(*shared);

  const auto write = [&](Canvas &canvas, const View &view, BatchBuffer &buffer,
                         std::optional<Depth> as) {
    Shape shape = canvas.shape();
    shape.depth = as.value_or(shape.depth);
    require_within_limit(shape, batch.slots.size(), actual_bytes);
    if (uint8_t *out = buffer.slot_memory(slot, shape, *view.pool))
      canvas.write(out, shape.depth, view.planar);
    lap(&Timers::transforming);
  };
  for (size_t number = 0; number < renderers_.size(); ++number) {
    const Renderer::Need need = renderers_[number].need();
    const Image pixels = picture_.read(need.window, need.reduction);
    lap(&Timers::decoding);
    const View &view = job_.views[number];
    write(renderers_[number].render(pixels), view, batch.buffers[number], view.plan.cast);
  }
  if (job_.display)
    write(renderers_[0].display(picture_.whole(), batch.buffers[0].shape_of(slot).size),
          *job_.display, batch.buffers.back(), Depth::uint8);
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
