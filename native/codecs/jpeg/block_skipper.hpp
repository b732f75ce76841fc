// Passing over a scan's blocks, to learn where each begins.
//
// One stream of Huffman codes is slow, since each lookup waits for the one before. But a reader
// that starts at an arbitrary bit soon falls into step with the true stream. So several lanes start
// at guessed places and run in one loop, and each is trusted from where it meets the true stream.
#pragma once

#include "codecs/jpeg/damage.hpp"
#include "codecs/jpeg/scan.hpp"

namespace tonearm {

class BlockSkipper {
public:
  static constexpr size_t lane_count = 4;
  // With fewer, the lanes would spend most of them on falling into step.
  static constexpr uint64_t min_bits_for_lanes = 8 * (3 << 10);

  // The scan must outlive the calls that follow.
  void open(const JpegScan &scan);

  // Moves `start` on to the next MCU, in one stream. It may then lie past the end of the data.
  ScanFault skip_mcu(McuStart &start) const;

  // Shares the bits from `begin`, where an MCU starts, to `end` among the lanes. They may go on
  // as far as `limit`.
  void run_lanes(uint32_t begin, uint32_t end, uint32_t limit);
  // Where a lane found blocks to begin, taking its first to begin an MCU. It met no fault there.
  std::span<const uint32_t> block_positions(size_t lane) const;

private:
  // A state is the block's place in the MCU × states_per_block + the coefficients that are passed.
  static constexpr size_t states_per_block = block_size + Leap::end_advance;
  static constexpr size_t state_count = D_MAX_BLOCKS_IN_MCU * states_per_block;
  // Each code has a table of single leaps, and then one of long ones. The last table is empty.
  static constexpr size_t table_count = 2 * JpegScan::code_count + 1;
  static constexpr size_t max_blocks = 8 << 10;

  struct Lane {
    size_t position;
    // From the top: the block's place in `positions`, the state, and the bits passed since
    // `position`. One sum moves them all on.
    uint64_t progress;

    size_t block() const { return progress / one_block; }
    size_t state() const { return uint32_t(progress) / one_state; }
    size_t present_position() const { return position + progress % one_state; }
    Lane caught_up() const { return {present_position(), progress / one_state * one_state}; }
  };
  static constexpr uint64_t one_state = 1 << 8, one_block = uint64_t{1} << 32;
  using Lanes = std::array<Lane, lane_count>;

  // All in one allocation, so that one register reaches everything.
  struct Tables {
    std::array<Leap, table_count * table_size> leaps;
    // By state: where its table starts, and what moves on to the next block if this one has ended.
    std::array<uint64_t, state_count> table_of, carry_of;
    std::array<uint32_t, lane_count * max_blocks> positions;
  };

  template <bool has_leaps> ScanFault skip_blocks(McuStart &start) const;
  void build_leaps(size_t code);
  void build_states();
  Lane start_lane(size_t number, size_t position) const;
  Lane step_slowly(size_t number, Lane lane) const;
  void run_steps(Lanes &lanes) const;
  void run_steps_with_bmi2(Lanes &lanes) const;

  const JpegScan *scan_ = nullptr;
  // For a small scan, building the tables would cost more than they save.
  bool has_leaps_ = false;
  std::unique_ptr<Tables> tables_;
  // What the tables were built for.
  std::vector<HuffmanCode> codes_;
  std::vector<JpegScan::Block> blocks_;
  Lanes lanes_{};
};

} // namespace tonearm
