#include "loading/batch.hpp"

namespace tonearm {

Batch::Batch(const Job &job, std::vector<Slot> new_slots) : slots(std::move(new_slots)) {
  for (size_t column = 0; column < job.column_keys.size(); ++column)
    columns.emplace_back(slots.size());
  for (size_t buffer = 0; buffer < job.views.size() + job.display.has_value(); ++buffer)
    buffers.emplace_back(slots.size());
  if (job.pad_multiple)
    for (size_t buffer = 0; buffer < buffers.size(); ++buffer)
      held.emplace_back(slots.size());
  for (const View &view : job.views)
    traced.emplace_back(view.is_traced ? slots.size() : 0);
}

uint8_t *BatchBuffer::slot_memory(size_t slot, Shape shape, BlockPool &pool) {
  shapes_[slot] = shape;
  if (!ready_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(mutex_);
    if (!memory_) {
      memory_ = pool.take(shapes_.size() * shape.bytes());
      shape_ = shape;
      ready_.store(true, std::memory_order_release);
    }
  }
  return shape == shape_ ? memory_.get() + slot * shape.bytes() : nullptr;
}

} // namespace tonearm
