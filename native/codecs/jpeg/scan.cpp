#include "codecs/jpeg/scan.hpp"

#include <algorithm>

#include "kernels/jpeg_kernels.hpp"

namespace tonearm {
namespace {

// So that a position in bits fits 32 of them.
constexpr size_t max_scan_bytes = 1 << 28;

} // namespace

bool JpegScan::open(jpeg_decompress_struct &handle, Bytes data) {
  const bool is_sequential =
      !handle.progressive_mode && !is_lossless(handle) && !jpeg_has_multiple_scans(&handle);
  if (!is_sequential || handle.arith_code || handle.data_precision != 8 ||
      data.size() > max_scan_bytes)
    return false;
  if (codes_.empty()) {
    codes_.resize(code_count);
    symbols_.resize(code_count * table_size);
    symbols_.insert(symbols_.end(), table_size, Symbol(0, 1, 0));
  }
  if (!lay_out_blocks(handle))
    return false;
  interval_mcus_ = handle.restart_interval ? handle.restart_interval : mcus();
  return unstuff(data);
}

bool JpegScan::lay_out_blocks(const jpeg_decompress_struct &handle) {
  // A lone component has one block in each MCU, whatever its sampling factors say.
  const bool is_lone = handle.comps_in_scan == 1;
  mcu_size_ = {DCTSIZE * (is_lone ? 1 : handle.max_v_samp_factor),
               DCTSIZE * (is_lone ? 1 : handle.max_h_samp_factor)};
  grid_ = {int(handle.image_height - 1) / mcu_size_.height + 1,
           int(handle.image_width - 1) / mcu_size_.width + 1};
  blocks_.clear();
  for (int component = 0; component < handle.comps_in_scan; ++component) {
    const jpeg_component_info &info = *handle.cur_comp_info[component];
    const int dc = info.dc_tbl_no, ac = info.ac_tbl_no;
    if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS ||
        !build_code(dc, handle.dc_huff_tbl_ptrs[dc]) ||
        !build_code(NUM_HUFF_TBLS + ac, handle.ac_huff_tbl_ptrs[ac]))
      return false;
    blocks_.insert(blocks_.end(), is_lone ? 1 : info.h_samp_factor * info.v_samp_factor,
                   {uint8_t(component), uint8_t(dc), uint8_t(NUM_HUFF_TBLS + ac)});
  }
  return blocks_.size() <= D_MAX_BLOCKS_IN_MCU;
}

bool JpegScan::build_code(size_t number, const JHUFF_TBL *table) {
  HuffmanCode code;
  const bool is_ac = number >= NUM_HUFF_TBLS;
  if (!table || !code.build(std::span(table->bits).subspan<1>(), table->huffval, is_ac))
    return false;
  // Components share codes, and so do the many files that use the standard's.
  if (code != codes_[number]) {
    codes_[number] = code;
    code.fill_symbols(std::span(symbols_).subspan(number * table_size).first<table_size>());
  }
  return true;
}

// Stops at the first marker that is not the next restart. False if the file ends before one.
bool JpegScan::unstuff(Bytes data) {
  uint8_t *const start = buffer_.reserve(data.size() + overrun_bytes), *end = start;
  data_ = start;
  interval_ends_.clear();
  for (;;) {
    const auto [read, written] = jpeg_kernels().unstuff(data, end);
    if (read + 2 > data.size())
      return false;
    end += written;
    const bool is_restart = data[read + 1] == JPEG_RST0 + interval_ends_.size() % 8;
    interval_ends_.push_back(uint32_t(8 * (end - start)));
    if (!is_restart)
      break;
    data = data.subspan(read + 2);
  }
  std::fill_n(end, overrun_bytes, 0);
  return true;
}

} // namespace tonearm
