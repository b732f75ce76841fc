// One thread's readers, decoders and scratch, and its work on one record.
#pragma once

#include "loading/batch.hpp"
#include "loading/seek_files.hpp"
#include "records/reader.hpp"

namespace tonearm {

class Worker {
public:
  Worker(const Job &job, OpenFiles *files, PythonCallbacks &callbacks,
         SampleCallback apply_to_sample = {});

  // A failure is left in the slot.
  void fill(Batch &batch, size_t slot);
  // The second pass over a padded batch, once every slot has been filled.
  void collate(Batch &batch, size_t slot);
  void will_need(int64_t record) {
    reader_.will_need(record);
    seek_files_.will_need(record);
  }
  RecordReader &reader() { return reader_; }

private:
  struct Task;
  using Merge = std::function<void(Sample &own, Sample other, Random &)>;

  // Reads its columns, and opens its image and targets if the job has views.
  void open_record(Batch &batch, size_t slot);
  Record &read(Batch &batch, size_t slot);
  void open(Record &record, const Batch &batch, size_t slot);
  void open_kept(const PixelCache::Kept &kept, Batch &batch, size_t slot);
  bool reads_targets() const { return !movers_.empty() || !job_.boxes_for_draws.empty(); }
  void read_targets(Record &record, size_t part);
  void render(Batch &batch, size_t slot);
  void hold(Canvas &canvas, Depth depth, HeldImage &held);
  // Adds the time since the last lap to a timer, if the job has timers.
  void lap(std::atomic<int64_t> Timers::*timer);

  // Takes the open record through one view's recipe, and leaves its targets in the batch.
  Canvas &make_sample(Batch &batch, size_t slot, size_t view);
  // The sample that begins with `piece`, as far as the end of `run`. Its image is in the canvas.
  Targets make(const Task &task, size_t run, size_t piece);
  Targets make_from_record(const Task &task, size_t piece, const Tile *tile);
  Targets follow(const Task &task, Targets targets);
  // Each gives what `run` begins with.
  Sample join(const join::Function &, const Task &task, size_t run, size_t piece);
  Sample join(const join::Mosaic &, const Task &task, size_t run, size_t piece);
  Sample join(const join::CopyPaste &, const Task &task, size_t run, size_t piece);
  Sample join(const join::Mixup &, const Task &task, size_t run, size_t piece);
  Sample join_pair(const Task &task, size_t run, size_t piece, const Merge &merge);

  const Job &job_;
  PythonCallbacks &callbacks_;
  const SampleCallback apply_to_sample_;
  RecordReader reader_;
  SeekFiles seek_files_;
  // What the movers of the sample in hand point into, if the cache has refused it.
  std::shared_ptr<OwnedRecord> for_targets_;
  InputImage input_;
  std::deque<Renderer> renderers_;
  Buffer scratch_;
  // By target, for the layout of the latest record.
  std::vector<std::unique_ptr<TargetMover>> movers_;
  std::vector<const TargetLayout *> mover_layouts_;
  SampleGeometry geometry_;
  std::vector<Box> boxes_for_draws_;
  Buffer target_scratch_;
  // By run, the image that it begins with.
  std::vector<Buffer> joined_;
  Canvas collating_;
  // Held images' memory, kept for the next ones, since fresh pages are slow to touch.
  std::deque<Buffer> collated_;
  std::chrono::steady_clock::time_point lap_began_;
};

} // namespace tonearm
