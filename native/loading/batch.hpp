// One batch being filled. Each slot is written by exactly one thread.
#pragma once

#include <exception>
#include <mutex>

#include "loading/blocks.hpp"
#include "loading/layout.hpp"
#include "recipes/plan.hpp"
#include "records/frames.hpp"

namespace tonearm {

// What to do with every record. It does not change once work has begun.
struct Job {
  const Table &table;
  // Without one, no picture is decoded.
  std::optional<Layout> layout;
  Plan plan;
  std::vector<std::string> column_keys;
  bool display = false, planar = false;
  std::shared_ptr<BlockPool> image_pool = std::make_shared<BlockPool>();
  std::shared_ptr<BlockPool> display_pool = std::make_shared<BlockPool>();
};

// Images side by side. Their shape is not known until the first is ready.
class Stack {
public:
  // Null if the stack has another shape, which the slot's own shape then shows.
  uint8_t *place(size_t slot, size_t slots, Shape shape, BlockPool &pool);

  Shape shape() const { return shape_; }
  const std::shared_ptr<uint8_t> &memory() const { return memory_; }

private:
  std::mutex mutex_;
  std::atomic<bool> ready_{false};
  Shape shape_;
  std::shared_ptr<uint8_t> memory_;
};

// A Feature that outlives the record's bytes.
struct Cell {
  Kind kind = Kind::none;
  std::vector<std::string> strings;
  std::vector<float> floats;
  std::vector<int64_t> ints;
};

struct Slot {
  int64_t record;
  uint64_t sample_key;
  // Without these, the record is read from its file.
  const Frames *frames = nullptr;
  Shape shape;
  std::exception_ptr error;
};

struct Batch {
  Batch(std::vector<Slot> new_slots, size_t column_count)
      : slots(std::move(new_slots)), columns(column_count, std::vector<Cell>(slots.size())) {}

  std::vector<Slot> slots;
  std::vector<std::shared_ptr<Frames>> fetched;
  std::vector<std::vector<Cell>> columns;
  Stack images, displays;
};

// One thread's readers, decoders and scratch.
class Worker {
public:
  Worker(const Job &job, OpenFiles *files, Host &host)
      : job_(job), reader_(job.table, files), picture_(job.plan.decode, host),
        renderer_(job.plan, host) {}

  // A failure is left in the slot.
  void fill(Batch &batch, size_t slot);

private:
  void fill_or_throw(Batch &batch, size_t slot);

  const Job &job_;
  RecordReader reader_;
  Example example_;
  Picture picture_;
  Renderer renderer_;
  Buffer scratch_;
};

} // namespace tonearm
