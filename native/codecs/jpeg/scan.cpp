#include "codecs/jpeg/scan.hpp"

namespace tonearm {

bool JpegScan::open(jpeg_decompress_struct &handle, Bytes data) {
  if (jpeg_has_multiple_scans(&handle) || !has_usual_frame(handle, data))
    return false;
  if (codes_.empty()) {
    codes_.resize(code_count);
    symbols_.resize(code_count * table_size);
    symbols_.insert(symbols_.end(), table_size, Symbol(0, 1, 0));
  }
  if (!lay_out_blocks(handle))
    return false;
  interval_mcus_ = handle.restart_interval ? handle.restart_interval : mcus();
  bits_.clear(data.size());
  bits_.append(data);
  bits_.finish();
  return true;
}

bool JpegScan::lay_out_blocks(const jpeg_decompress_struct &handle) {
  grid_ = McuGrid(handle);
  blocks_.clear();
  for (int component = 0; component < handle.comps_in_scan; ++component) {
    const jpeg_component_info &info = *handle.cur_comp_info[component];
    const int dc = info.dc_tbl_no, ac = info.ac_tbl_no;
    if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS ||
        !build_code(dc, handle.dc_huff_tbl_ptrs[dc]) ||
        !build_code(NUM_HUFF_TBLS + ac, handle.ac_huff_tbl_ptrs[ac]))
      return false;
    const Size blocks = grid_.blocks_of[info.component_index];
    blocks_.insert(blocks_.end(), blocks.height * blocks.width,
                   {uint8_t(component), uint8_t(dc), uint8_t(NUM_HUFF_TBLS + ac)});
  }
  return blocks_.size() == grid_.blocks && blocks_.size() <= D_MAX_BLOCKS_IN_MCU;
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

} // namespace tonearm
