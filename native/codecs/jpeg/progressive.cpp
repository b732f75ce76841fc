#include "codecs/jpeg/progressive.hpp"

#include "base/cpu.hpp"

namespace tonearm {
namespace {

// The stored form is this byte, then each seek point but that of the first row.
constexpr uint8_t format_version = 1;

} // namespace

bool ProgressiveDecoder::open(const jpeg_decompress_struct &handle, Bytes scan_data,
                              StoredPoints stored) {
  if (!scans_.read(handle, scan_data))
    return false;
  grid_ = McuGrid(handle);
  components_.resize(handle.num_components);
  for (size_t number = 0; number < components_.size(); ++number) {
    const jpeg_component_info &info = handle.comp_info[number];
    Component &component = components_[number];
    component.size = {int(info.height_in_blocks), int(info.width_in_blocks)};
    component.stride = size_t(grid_.size.width) * grid_.blocks_of[number].width;
    component.blocks.resize(component.stride * grid_.blocks_of[number].height);
  }
  cursors_.assign(scans_.scans().size(), {});
  stored_ = stored;
  restore_points();
  return true;
}

bool ProgressiveDecoder::read(Rect area, McuSink *sink) {
  const bool is_checked = has_used_seek_points_;
  if (is_checked && !go_to_point(area.top / stride_))
    return false;
  const int top = is_checked ? area.top / stride_ * stride_ : 0;
  const int bottom = is_checked ? area.bottom() : grid_.size.height;
  bool is_taken = true;
  for (int row = top; row < bottom; ++row) {
    if (!is_checked && row > 0 && row % stride_ == 0)
      add_point();
    const bool is_wanted = is_taken && row >= area.top && row < area.bottom();
    begin_row(is_wanted ? area : Rect());
    const ScanFault fault = cpu::use_avx2() ? read_row_with_bmi2(row) : read_row(row);
    // Nothing that is stored gets an image called damaged.
    if (is_checked && fault != ScanFault::none)
      return false;
    require_no_damage(fault);
    if (is_wanted)
      is_taken = sink->take(row, area.left, area.width, coefficients_.data());
  }
  if (!is_checked)
    stored_.write(points_);
  return is_taken;
}

// Only the columns of `kept` get coefficients.
void ProgressiveDecoder::begin_row(Rect kept) {
  const size_t mcu_slots = grid_.blocks * block_size;
  coefficients_.assign((kept.width + 1) * mcu_slots, 0);
  int16_t *first = coefficients_.data();
  for (size_t number = 0; number < components_.size(); ++number) {
    Component &component = components_[number];
    std::ranges::fill(component.blocks, ProgressiveBlock{});
    const auto [down, across] = grid_.blocks_of[number];
    for (int y = 0; y < down; ++y)
      for (int x = 0; x < across; ++x, first += block_size)
        for (int mcu = 0; mcu < kept.width; ++mcu)
          component.blocks[y * component.stride + (kept.left + mcu) * across + x].coefficients =
              first + mcu * mcu_slots;
  }
}

// `first` counts the scan's own MCUs, which are single blocks if it has one component.
template <typename ReadMcu>
ScanFault ProgressiveDecoder::read_mcus(const ProgressiveScan &scan, ScanCursor &cursor,
                                        uint32_t first, uint32_t count, ReadMcu read_mcu) const {
  const ScanBits &bits = scans_.bits();
  for (uint32_t x = 0; x < count;) {
    const uint32_t interval = (first + x) / scan.interval_mcus;
    const uint32_t within = (first + x) % scan.interval_mcus;
    if (interval >= scan.intervals)
      return ScanFault::ran_out;
    if (within == 0)
      cursor = {bits.begin_of(scan.first_interval + interval)};
    const size_t limit = bits.end_of(scan.first_interval + interval);
    BlockReader reader(scan, bits.data(), cursor);
    for (const uint32_t stop = x + std::min(count - x, scan.interval_mcus - within); x < stop;
         ++x) {
      const ScanFault fault = read_mcu(reader, x);
      if (reader.position() > limit)
        return ScanFault::ran_out;
      if (fault != ScanFault::none)
        return fault;
    }
    reader.save(cursor);
  }
  return ScanFault::none;
}

// Only DC coefficients are interleaved.
ScanFault ProgressiveDecoder::read_interleaved(const ProgressiveScan &scan, ScanCursor &cursor,
                                               int row) {
  const auto read_mcu = [&](BlockReader &reader, uint32_t mcu) {
    ScanFault fault = ScanFault::none;
    for (int part = 0; part < scan.part_count; ++part) {
      const auto [number, code] = scan.parts[part];
      Component &component = components_[number];
      const auto [down, across] = grid_.blocks_of[number];
      for (int y = 0; y < down; ++y)
        for (int x = 0; x < across; ++x) {
          ProgressiveBlock &block = component.blocks[y * component.stride + mcu * across + x];
          if (scan.is_refinement)
            reader.refine_dc(block);
          else
            fault = std::max(fault, reader.first_dc(scans_.code(code), cursor.dc[part], block));
        }
    }
    return fault;
  };
  return read_mcus(scan, cursor, uint32_t(row) * grid_.size.width, grid_.size.width, read_mcu);
}

ScanFault ProgressiveDecoder::read_alone(const ProgressiveScan &scan, ScanCursor &cursor, int row) {
  Component &component = components_[scan.parts[0].component];
  const int down = grid_.blocks_of[scan.parts[0].component].height;
  const uint32_t width = component.size.width;
  ScanFault fault = ScanFault::none;
  for (int y = row * down; y < std::min((row + 1) * down, component.size.height); ++y) {
    ProgressiveBlock *const blocks = &component.blocks[y % down * component.stride];
    const auto read_each = [&](auto read_block) {
      return read_mcus(scan, cursor, y * width, width, [&](BlockReader &reader, uint32_t x) {
        return read_block(reader, blocks[x]);
      });
    };
    if (scan.first == 0 && scan.is_refinement) {
      fault = read_each([](BlockReader &reader, ProgressiveBlock &block) {
        reader.refine_dc(block);
        return ScanFault::none;
      });
    } else if (const ScanCode &code = scans_.code(scan.parts[0].code); scan.first == 0) {
      fault = read_each([&](BlockReader &reader, ProgressiveBlock &block) {
        return reader.first_dc(code, cursor.dc[0], block);
      });
    } else if (scan.is_refinement) {
      fault = read_each([&](BlockReader &reader, ProgressiveBlock &block) {
        return block.coefficients ? reader.refine_ac<true>(code, block)
                                  : reader.refine_ac<false>(code, block);
      });
    } else {
      fault = read_each([&](BlockReader &reader, ProgressiveBlock &block) {
        return block.coefficients ? reader.first_ac<true>(code, block)
                                  : reader.first_ac<false>(code, block);
      });
    }
    if (fault != ScanFault::none)
      break;
  }
  return fault;
}

[[gnu::flatten]] ScanFault ProgressiveDecoder::read_row(int row) {
  for (size_t number = 0; number < cursors_.size(); ++number) {
    const ProgressiveScan &scan = scans_.scans()[number];
    const ScanFault fault = scan.part_count == 1 ? read_alone(scan, cursors_[number], row)
                                                 : read_interleaved(scan, cursors_[number], row);
    if (fault != ScanFault::none)
      return fault;
  }
  return ScanFault::none;
}

[[gnu::flatten]] TONEARM_BMI2 ScanFault ProgressiveDecoder::read_row_with_bmi2(int row) {
  return read_row(row);
}

// The parts of the cursors that their scans use.
template <typename Visit> void ProgressiveDecoder::for_each_stored_field(Visit visit) {
  for (size_t number = 0; number < cursors_.size(); ++number) {
    const ProgressiveScan &scan = scans_.scans()[number];
    ScanCursor &cursor = cursors_[number];
    visit(cursor.position);
    if (scan.first > 0)
      visit(cursor.empty_blocks);
    else if (!scan.is_refinement)
      std::for_each_n(cursor.dc.begin(), scan.part_count, visit);
  }
}

void ProgressiveDecoder::restore_points() {
  point_bytes_ = 0;
  for_each_stored_field([&](auto field) { point_bytes_ += sizeof field; });
  const size_t points = 1 + (std::max(stored_.room(), size_t{1}) - 1) / point_bytes_;
  stride_ = int((grid_.size.height + points - 1) / points);
  const Bytes stored = stored_.read();
  has_used_seek_points_ = stored.size() == 1 + (grid_.size.height - 1) / stride_ * point_bytes_ &&
                          stored[0] == format_version;
  if (has_used_seek_points_)
    points_.assign(stored.begin(), stored.end());
  else
    points_.assign(1, format_version);
}

void ProgressiveDecoder::add_point() {
  points_.resize(points_.size() + point_bytes_);
  uint8_t *next = &points_[points_.size() - point_bytes_];
  for_each_stored_field([&](auto field) {
    std::memcpy(next, &field, sizeof field);
    next += sizeof field;
  });
}

// False if the point lies beyond the data.
bool ProgressiveDecoder::go_to_point(int number) {
  if (number == 0)
    return true;
  const uint8_t *next = &points_[1 + (number - 1) * point_bytes_];
  for_each_stored_field([&](auto &field) {
    std::memcpy(&field, next, sizeof field);
    next += sizeof field;
  });
  const uint32_t end = scans_.bits().end_of(scans_.bits().intervals() - 1);
  return std::ranges::all_of(cursors_, [&](ScanCursor cursor) { return cursor.position <= end; });
}

} // namespace tonearm
