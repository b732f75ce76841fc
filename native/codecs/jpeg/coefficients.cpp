#include "codecs/jpeg/coefficients.hpp"

#include <algorithm>

#include "base/cpu.hpp"

namespace tonearm {
namespace {

constexpr size_t steps_per_load = 3;

// The end of a block moves to its last coefficient, and gives that the value zero.
[[gnu::always_inline]] inline size_t slot_after(size_t slot, const Symbol &symbol) {
  const uint64_t advance = symbol.advance(), last_if_ended = (advance - 1) >> 58;
  return (slot + advance) | last_if_ended;
}

} // namespace

void CoefficientDecoder::open(const JpegScan &scan, const McuIndex &index) {
  scan_ = &scan;
  index_ = &index;
  if (!tables_)
    tables_ = std::make_unique<Tables>();
  if (!std::ranges::equal(blocks_, scan.blocks())) {
    blocks_.assign(scan.blocks().begin(), scan.blocks().end());
    build_tables();
  }
}

void CoefficientDecoder::build_tables() {
  mcu_slots_ = blocks_.size() * block_size;
  run_mcus_ = run_blocks / blocks_.size();
  last_slot_ = block_size + run_mcus_ * mcu_slots_ - 1;
  for (size_t slot = block_size - 1; slot < slot_count; ++slot) {
    const JpegScan::Block next = blocks_[((slot + 1) / block_size - 1) % blocks_.size()];
    const size_t code = (slot + 1) % block_size == 0 ? next.dc : next.ac;
    // A lane that has finished marks time until the loop notices.
    const size_t table = slot < last_slot_ ? code : JpegScan::code_count;
    tables_->slots[slot].table = uint16_t(table * table_size);
    tables_->slots[slot].place = uint16_t(slot - slot % block_size + zigzag[slot % block_size]);
  }
}

// The index found no fault here, so only a wrong seek point leads to an unknown code.
[[gnu::noinline]] Symbol CoefficientDecoder::long_symbol(Lane lane) const {
  const HuffmanCode &code = scan_->code(tables_->slots[lane.slot].table / table_size);
  const Symbol symbol = code.symbol_at(bits_at(scan_->data(), lane.position));
  return symbol ? symbol : Symbol(1, 1, 0);
}

// Until a lane ends its run. Nothing here branches on a block's end, which no CPU could predict.
[[gnu::always_inline]] inline void CoefficientDecoder::run_steps(Lanes &given) const {
  const uint8_t *const data = scan_->data();
  const Symbol *const symbols = scan_->symbols();
  const size_t last_slot = last_slot_;
  Tables &tables = *tables_;
  Lanes lanes = given;
  const auto last_coefficient = [&](size_t number) -> int16_t & {
    return tables.coefficients[number][tables.slots[lanes[number].slot].place];
  };
  // Each is stored a step late, since a store whose address is not yet known can hold up all
  // later loads.
  std::array<int16_t, lane_count> values;
#pragma GCC unroll 8
  for (size_t number = 0; number < lane_count; ++number)
    values[number] = last_coefficient(number);
  for (bool has_ended = false; !has_ended;) {
    std::array<BitWindow, lane_count> windows;
#pragma GCC unroll 8
    for (size_t number = 0; number < lane_count; ++number)
      windows[number] = BitWindow(data, lanes[number].position);
    // The lanes take turns at each step, since a CPU looks only a few lookups ahead.
#pragma GCC unroll 8
    for (size_t step = 0; step < steps_per_load; ++step) {
#pragma GCC unroll 8
      for (size_t number = 0; number < lane_count; ++number) {
        BitWindow &window = windows[number];
        auto &[position, slot] = lanes[number];
        const Symbol &known = symbols[tables.slots[slot].table + window.index()];
        const Symbol whole = known;
        last_coefficient(number) = values[number];
        if (whole) [[likely]] {
          slot = slot_after(slot, known);
          values[number] = known.value(window.coming());
          window.skip(known.bits());
        } else {
          position += window.skipped();
          const Symbol symbol = long_symbol({position, slot});
          slot = slot_after(slot, symbol);
          values[number] = symbol.value(bits_at(data, position));
          window = BitWindow(data, position += symbol.bits());
        }
      }
    }
#pragma GCC unroll 8
    for (size_t number = 0; number < lane_count; ++number) {
      lanes[number].position += windows[number].skipped();
      has_ended |= lanes[number].slot >= last_slot;
    }
  }
#pragma GCC unroll 8
  for (size_t number = 0; number < lane_count; ++number)
    last_coefficient(number) = values[number];
  given = lanes;
}

TONEARM_BMI2 void CoefficientDecoder::run_steps_with_bmi2(Lanes &lanes) const { run_steps(lanes); }

std::optional<CoefficientDecoder::Task> CoefficientDecoder::task_for(int row, Rect area) const {
  if (row >= area.bottom())
    return std::nullopt;
  const uint32_t first = uint32_t(row) * scan_->grid().width + area.left;
  const auto [mcu, start] = index_->at_or_before(first);
  return Task{row, mcu, mcu, first, first + area.width, start, index_->stored_point_after(mcu)};
}

CoefficientDecoder::Lane CoefficientDecoder::begin_run(std::optional<Task> &task) const {
  // A lane with no row left decodes the start of the scan, and nothing comes of it.
  if (!task)
    return {0, block_size - 1};
  const uint32_t interval = task->next / scan_->interval_mcus();
  if (task->next == interval * scan_->interval_mcus())
    task->start = {scan_->interval_begin(interval), {}};
  task->run_end = std::min(
      {task->end, task->next + uint32_t(run_mcus_), (interval + 1) * scan_->interval_mcus()});
  if (task->to_check)
    task->run_end = std::min(task->run_end, task->to_check->mcu);
  return {task->start.position, first_slot(task->run_end - task->next) - 1};
}

bool CoefficientDecoder::end_run(size_t number, Lane lane, Task &task, Rect area, McuSink &sink) {
  const std::span<int16_t> coefficients = tables_->coefficients[number];
  for (size_t slot = first_slot(task.run_end - task.next); slot < last_slot_;)
    for (const JpegScan::Block block : blocks_) {
      coefficients[slot] = task.start.dc[block.component] += coefficients[slot];
      slot += block_size;
    }
  if (lane.position > scan_->interval_end(task.next / scan_->interval_mcus()))
    return false;
  task.start.position = uint32_t(lane.position);

  // Decoding from one stored seek point must arrive at the next, unless a restart lies there.
  if (task.to_check && task.to_check->mcu == task.run_end) {
    if (task.start != task.to_check->start && task.run_end % scan_->interval_mcus() != 0)
      return false;
    task.to_check.reset();
  }

  const uint32_t first = std::max(task.next, task.first_wanted);
  task.next = task.run_end;
  std::fill_n(&coefficients[last_slot_ + 1], block_size, 0);
  return first >= task.run_end ||
         sink.take(task.row, area.left + int(first - task.first_wanted), int(task.run_end - first),
                   &coefficients[first_slot(task.run_end - first)]);
}

bool CoefficientDecoder::decode(Rect area, McuSink &sink) {
  std::array<std::optional<Task>, lane_count> tasks;
  Lanes lanes;
  int next_row = area.top, rows_done = 0;
  for (size_t number = 0; number < lane_count; ++number) {
    std::memset(tables_->coefficients[number].data(), 0, slot_count * sizeof(int16_t));
    tasks[number] = task_for(next_row++, area);
    lanes[number] = begin_run(tasks[number]);
  }
  while (rows_done < area.height) {
    cpu::use_avx2() ? run_steps_with_bmi2(lanes) : run_steps(lanes);
    for (size_t number = 0; number < lane_count; ++number) {
      if (lanes[number].slot < last_slot_)
        continue;
      if (std::optional<Task> &task = tasks[number]) {
        const size_t first = first_slot(task->run_end - task->next);
        if (!end_run(number, lanes[number], *task, area, sink))
          return false;
        std::fill_n(&tables_->coefficients[number][first], last_slot_ + 1 - first, 0);
        if (task->next == task->end) {
          ++rows_done;
          task = task_for(next_row++, area);
        }
      }
      lanes[number] = begin_run(tasks[number]);
    }
  }
  return true;
}

} // namespace tonearm
