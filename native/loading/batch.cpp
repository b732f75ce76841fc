#include "loading/batch.hpp"

namespace tonearm {
namespace {

Cell to_cell(const Feature &feature) {
  Cell cell{feature.kind, {}, feature.floats, feature.ints};
  for (const Bytes value : feature.strings)
    cell.strings.emplace_back(as_text(value));
  return cell;
}

} // namespace

uint8_t *Stack::place(size_t slot, size_t slots, Shape shape, BlockPool &pool) {
  if (!ready_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (!memory_) {
      memory_ = pool.take(slots * shape.bytes());
      shape_ = shape;
      ready_.store(true, std::memory_order_release);
    }
  }
  return shape == shape_ ? memory_.get() + slot * shape.bytes() : nullptr;
}

void Worker::fill(Batch &batch, size_t slot) {
  try {
    fill_or_throw(batch, slot);
  } catch (const std::exception &) {
    batch.slots[slot].error = std::current_exception();
  }
}

void Worker::fill_or_throw(Batch &batch, size_t slot) {
  Slot &sample = batch.slots[slot];
  example_.parse(sample.frames ? sample.frames->payload(sample.record)
                               : reader_.read(sample.record));
  for (size_t column = 0; column < job_.column_keys.size(); ++column)
    batch.columns[column][slot] = to_cell(example_.get(job_.column_keys[column]));
  if (!job_.layout)
    return;

  open_picture(*job_.layout, example_, picture_, scratch_);
  // Decoding everything now saves decoding the recipe's window separately.
  if (job_.display)
    picture_.whole();
  const auto write = [&](Canvas &canvas, Stack &stack, BlockPool &pool) {
    if (uint8_t *out = stack.place(slot, batch.slots.size(), canvas.shape(), pool))
      canvas.write(out, job_.planar);
  };
  Canvas &image = renderer_.render(picture_, sample.sample_key);
  sample.shape = image.shape();
  write(image, batch.images, *job_.image_pool);
  if (job_.display)
    write(renderer_.display(picture_, sample.shape.size), batch.displays, *job_.display_pool);
}

} // namespace tonearm
