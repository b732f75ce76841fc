// Huffman decoding of a rectangle of MCUs. Each row has a known start, so several rows are decoded
// in one loop, where the lookups of one hide the latency of the others.
#pragma once

#include "codecs/jpeg/mcu_index.hpp"

namespace tonearm {

class McuSink {
public:
  virtual ~McuSink() = default;
  // The quantised coefficients of `count` MCUs, block after block, and then a spare MCU of zeros.
  // Rows come in any order, but each from left to right. False to give up.
  virtual bool take(int row, int column, int count, const int16_t *coefficients) = 0;
};

class CoefficientDecoder {
public:
  // The index must cover the areas to come, and outlive the calls to decode().
  void open(const JpegScan &scan, const McuIndex &index);
  // False if the sink gave up, or if the scan disagrees with the index.
  bool decode(Rect area, McuSink &sink);

private:
  static constexpr size_t lane_count = 4;
  // A lane decodes a run of MCUs at a time, which is short enough to stay in the CPU's cache.
  static constexpr size_t run_blocks = 24;
  // A lane numbers its coefficients as they are stored, from one block before the run.
  static constexpr size_t slot_count = (1 + run_blocks + D_MAX_BLOCKS_IN_MCU) * block_size;

  struct Lane {
    size_t position;
    // The last coefficient that was decoded.
    size_t slot;
  };
  using Lanes = std::array<Lane, lane_count>;

  // The row that a lane is on. Its present run is from `next` to `run_end`.
  struct Task {
    int row;
    uint32_t next, run_end, first_wanted, end;
    McuStart start;
    std::optional<McuIndex::Entry> to_check;
  };

  // Where the next symbol's table starts, and where the zigzag puts the coefficient.
  struct SlotEntry {
    uint16_t table, place;
  };

  // All in one allocation, so that one register reaches everything.
  struct alignas(64) Tables {
    std::array<std::array<int16_t, slot_count>, lane_count> coefficients;
    std::array<SlotEntry, slot_count> slots;
  };

  void build_tables();
  std::optional<Task> task_for(int row, Rect area) const;
  Lane begin_run(std::optional<Task> &task) const;
  bool end_run(size_t number, Lane lane, Task &task, Rect area, McuSink &sink);
  size_t first_slot(uint32_t mcus) const { return last_slot_ + 1 - mcus * mcu_slots_; }
  Symbol long_symbol(Lane lane) const;
  void run_steps(Lanes &lanes) const;
  void run_steps_with_bmi2(Lanes &lanes) const;

  const JpegScan *scan_ = nullptr;
  const McuIndex *index_ = nullptr;
  std::unique_ptr<Tables> tables_;
  // What the tables were built for.
  std::vector<JpegScan::Block> blocks_;
  // Every run ends at `last_slot_`, so a short one starts late.
  size_t mcu_slots_ = 0, run_mcus_ = 0, last_slot_ = 0;
};

} // namespace tonearm
