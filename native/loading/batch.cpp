#include "loading/batch.hpp"

namespace tonearm {

size_t Job::pieces_per_sample() const {
  size_t count = 0;
  for (const View &view : views)
    for (const Join &one : view.plan.joins)
      if (const auto *function = std::get_if<join::Function>(&one);
          !function || function->takes_targets)
        count = std::max(count, piece_count(view.plan.joins));
  return count;
}

void Batch::add_pieces(const Job &job, std::span<const int64_t> partners) {
  const size_t count = job.pieces_per_sample(), each = std::max<size_t>(count, 1) - 1;
  if (partners.size() != slots.size() * each)
    throw std::invalid_argument("each record needs the recipe's number of partners");
  for (size_t slot = 0; count && slot < slots.size(); ++slot) {
    std::vector<Slot> own(count, slots[slot]);
    for (size_t partner = 0; partner < each; ++partner)
      own[1 + partner].record = partners[slot * each + partner];
    pieces.push_back(std::make_shared<Batch>(job, std::move(own)));
  }
}

Batch::Batch(const Job &job, std::vector<Slot> new_slots)
    : slots(std::move(new_slots)), original_sizes(slots.size()) {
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
