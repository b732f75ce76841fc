#include "codecs/jpeg/block_skipper.hpp"

#include <algorithm>

#include "base/cpu.hpp"

namespace tonearm {
namespace {

constexpr size_t steps_per_load = 3, loads_per_run = 32;
constexpr size_t steps_per_run = steps_per_load * loads_per_run;

constexpr size_t singles_of(size_t code) { return 2 * code * table_size; }
constexpr size_t leaps_of(size_t code) { return singles_of(code) + table_size; }
constexpr size_t empty_table = singles_of(JpegScan::code_count);

// A full block has no end marker, and a long leap would run on into the next.
constexpr bool may_leap(uint32_t passed) { return passed + Leap::longest_advance < block_size; }

} // namespace

void BlockSkipper::open(const JpegScan &scan) {
  scan_ = &scan;
  has_leaps_ = scan.interval_end(scan.intervals() - 1) >= min_bits_for_lanes;
  if (!has_leaps_)
    return;
  if (!tables_) {
    codes_.resize(JpegScan::code_count);
    tables_ = std::make_unique<Tables>();
  }
  for (const JpegScan::Block block : scan.blocks()) {
    build_leaps(block.dc);
    build_leaps(block.ac);
  }
  if (!std::ranges::equal(blocks_, scan.blocks())) {
    blocks_.assign(scan.blocks().begin(), scan.blocks().end());
    build_states();
  }
}

void BlockSkipper::build_leaps(size_t code) {
  if (codes_[code] == scan_->code(code))
    return;
  codes_[code] = scan_->code(code);
  const auto singles = std::span(tables_->leaps).subspan(singles_of(code)).first<table_size>();
  const auto leaps = std::span(tables_->leaps).subspan(leaps_of(code)).first<table_size>();
  codes_[code].fill_single_leaps(singles);
  if (code >= NUM_HUFF_TBLS)
    codes_[code].fill_leaps(singles, leaps);
}

void BlockSkipper::build_states() {
  for (size_t state = 0; state < blocks_.size() * states_per_block; ++state) {
    const size_t place = state / states_per_block, next = (place + 1) % blocks_.size();
    const auto passed = uint32_t(state % states_per_block);
    const bool has_ended = passed == block_size || passed >= Leap::end_advance;
    size_t table = empty_table;
    if (has_ended)
      table = singles_of(blocks_[next].dc);
    else if (passed == 0)
      table = singles_of(blocks_[place].dc);
    else if (may_leap(passed))
      table = leaps_of(blocks_[place].ac);
    else if (passed < block_size)
      table = singles_of(blocks_[place].ac);
    tables_->table_of[state] = table;
    tables_->carry_of[state] =
        has_ended ? one_block + (next * states_per_block - state) * one_state : 0;
  }
}

ScanFault BlockSkipper::skip_mcu(McuStart &start) const {
  return has_leaps_ ? skip_blocks<true>(start) : skip_blocks<false>(start);
}

template <bool has_leaps> ScanFault BlockSkipper::skip_blocks(McuStart &start) const {
  const uint8_t *const data = scan_->data();
  size_t position = start.position;
  ScanFault fault = ScanFault::none;
  for (const JpegScan::Block block : scan_->blocks()) {
    for (uint32_t passed = 0; passed < block_size;) {
      const uint64_t coming = bits_at(data, position);
      if (has_leaps && passed > 0 && may_leap(passed))
        if (const Leap leap = tables_->leaps[leaps_of(block.ac) + (coming >> (64 - index_bits))]) {
          position += leap.bits();
          passed += leap.advance();
          continue;
        }
      const Symbol symbol = scan_->symbol_at(passed == 0 ? block.dc : block.ac, coming);
      if (!symbol) {
        start.position = uint32_t(position);
        return ScanFault::unknown_code;
      }
      if (passed == 0)
        start.dc[block.component] += symbol.value(coming);
      position += symbol.bits();
      passed += Leap(symbol).advance();
      if (passed > block_size && passed < Leap::end_advance)
        fault = std::max(fault,
                         symbol.value(coming) ? ScanFault::overfull_block : ScanFault::spare_zeros);
    }
  }
  start.position = uint32_t(position);
  return fault;
}

BlockSkipper::Lane BlockSkipper::start_lane(size_t number, size_t position) const {
  tables_->positions[number * max_blocks] = uint32_t(position);
  return {position, number * max_blocks * one_block};
}

// For a long code. A fault shows that the lane is out of step, so it starts afresh.
[[gnu::noinline]] BlockSkipper::Lane BlockSkipper::step_slowly(size_t number, Lane lane) const {
  const size_t passed = lane.state() % states_per_block;
  const JpegScan::Block block = blocks_[lane.state() / states_per_block];
  const Symbol symbol =
      codes_[passed == 0 ? block.dc : block.ac].symbol_at(bits_at(scan_->data(), lane.position));
  if (!symbol || passed > block_size)
    return start_lane(number, lane.position + 1);
  return {lane.position + symbol.bits(), lane.progress + Leap(symbol).advance() * one_state};
}

// Nothing here branches on a block's end, since no CPU could predict that.
[[gnu::always_inline]] inline void BlockSkipper::run_steps(Lanes &given) const {
  const uint8_t *const data = scan_->data();
  Tables &tables = *tables_;
  Lanes lanes = given;
  for (size_t load = 0; load < loads_per_run; ++load) {
    std::array<uint64_t, lane_count> coming;
#pragma GCC unroll 8
    for (size_t number = 0; number < lane_count; ++number)
      coming[number] = bits_at(data, lanes[number].position);
    // The lanes take turns at each step, since a CPU looks only a few lookups ahead.
#pragma GCC unroll 8
    for (size_t step = 0; step < steps_per_load; ++step) {
#pragma GCC unroll 8
      for (size_t number = 0; number < lane_count; ++number) {
        Lane &lane = lanes[number];
        const Leap leap =
            tables.leaps[tables.table_of[lane.state()] + (coming[number] >> (64 - index_bits))];
        // A step late, since a store whose address is not yet known can hold up all later loads.
        tables.positions[lane.block() + 1] = uint32_t(lane.present_position());
        lane.progress += tables.carry_of[lane.state()];
        if (leap) [[likely]] {
          coming[number] <<= leap.bits() % 64;
          lane.progress += leap.both();
        } else {
          lane = step_slowly(number, lane.caught_up());
          coming[number] = bits_at(data, lane.position);
        }
      }
    }
#pragma GCC unroll 8
    for (Lane &lane : lanes)
      lane = lane.caught_up();
  }
  given = lanes;
}

TONEARM_BMI2 void BlockSkipper::run_steps_with_bmi2(Lanes &lanes) const { run_steps(lanes); }

void BlockSkipper::run_lanes(uint32_t begin, uint32_t end, uint32_t limit) {
  const size_t share = (end - begin) / lane_count;
  for (size_t number = 0; number < lane_count; ++number)
    lanes_[number] = start_lane(number, begin + number * share);
  for (bool is_behind = true, has_room = true; is_behind && has_room;) {
    cpu::use_avx2() ? run_steps_with_bmi2(lanes_) : run_steps(lanes_);
    is_behind = false;
    for (size_t number = 0; number < lane_count; ++number) {
      const Lane &lane = lanes_[number];
      is_behind |= lane.position < begin + (number + 1) * share;
      has_room &=
          lane.position < limit && lane.block() + steps_per_run + 1 < (number + 1) * max_blocks;
    }
  }
}

std::span<const uint32_t> BlockSkipper::block_positions(size_t lane) const {
  return std::span(tables_->positions).first(lanes_[lane].block() + 1).subspan(lane * max_blocks);
}

} // namespace tonearm
