#include "codecs/jpeg/frame.hpp"

#include "kernels/jpeg_kernels.hpp"

namespace tonearm {
namespace {

// So that a position in bits fits 32 of them.
constexpr size_t max_scan_bytes = 1 << 28;

// An unfinished download may be filled up with zeros, which would decode as blocks.
Bytes without_filling(Bytes data) {
  constexpr size_t few = 8;
  const size_t used = as_text(data).find_last_not_of('\0') + 1;
  const bool ends_in_escape = used > 0 && data[used - 1] == 0xFF;
  return data.size() - used > few ? data.first(used + ends_in_escape) : data;
}

} // namespace

bool has_usual_frame(const jpeg_decompress_struct &handle, Bytes scan_data) {
  const auto has_table = [&](const jpeg_component_info &info) {
    return info.quant_tbl_no < NUM_QUANT_TBLS && handle.quant_tbl_ptrs[info.quant_tbl_no];
  };
  return !handle.arith_code && !is_lossless(handle) && handle.data_precision == 8 &&
         handle.jpeg_color_space != JCS_UNKNOWN && scan_data.size() <= max_scan_bytes &&
         std::all_of(handle.comp_info, handle.comp_info + handle.num_components, has_table);
}

McuGrid::McuGrid(const jpeg_decompress_struct &handle) {
  // A lone component has one block in each MCU, whatever its sampling factors say.
  const bool is_lone = handle.num_components == 1;
  mcu_size = {DCTSIZE * (is_lone ? 1 : handle.max_v_samp_factor),
              DCTSIZE * (is_lone ? 1 : handle.max_h_samp_factor)};
  size = {int(handle.image_height - 1) / mcu_size.height + 1,
          int(handle.image_width - 1) / mcu_size.width + 1};
  for (int number = 0; number < handle.num_components; ++number) {
    const jpeg_component_info &info = handle.comp_info[number];
    blocks_of[number] = is_lone ? Size{1, 1} : Size{info.v_samp_factor, info.h_samp_factor};
    blocks += size_t(blocks_of[number].height * blocks_of[number].width);
  }
}

Rect McuGrid::covering(Rect window, int reduction) const {
  const int height = mcu_size.height / reduction, width = mcu_size.width / reduction;
  // Subsampled chroma is blended with its neighbours.
  const int down = mcu_size.height > DCTSIZE, across = mcu_size.width > DCTSIZE;
  const int top = std::max(window.top - down, 0) / height;
  const int left = std::max(window.left - across, 0) / width;
  const int bottom = std::min((window.bottom() - 1 + down) / height + 1, size.height);
  const int right = std::min((window.right() - 1 + across) / width + 1, size.width);
  return {top, left, bottom - top, right - left};
}

void ScanBits::clear(size_t bytes) {
  data_ = end_ = buffer_.reserve(bytes + overrun_bytes);
  ends_.clear();
}

Bytes ScanBits::append(Bytes data) {
  data = without_filling(data);
  for (size_t restarts = 0;; data = data.subspan(2)) {
    const auto [read, written] = jpeg_kernels().unstuff(data, end_);
    end_ += written;
    data = data.subspan(read);
    if (data.size() == 1 && data[0] != 0xFF)
      *end_++ = data[0];
    // Any 0xFF may be repeated.
    while (data.size() > 1 && data[1] == 0xFF)
      data = data.subspan(1);
    if (data.size() > 1 && data[1] == 0) {
      *end_++ = 0xFF;
      continue;
    }
    ends_.push_back(uint32_t(8 * (end_ - data_)));
    if (data.size() < 2)
      return data.last(0);
    if (data[1] != JPEG_RST0 + restarts++ % 8)
      return data;
  }
}

} // namespace tonearm
