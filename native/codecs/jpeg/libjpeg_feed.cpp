#include "codecs/jpeg/libjpeg_feed.hpp"

namespace tonearm {
namespace {

constexpr int band_rows = 12;

// The start of libjpeg's private table of functions.
struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};

// A thread decodes one image at a time.
thread_local LibjpegFeed *attached = nullptr;

} // namespace

void LibjpegFeed::attach(jpeg_decompress_struct &handle, BaselineDecoder &decoder, Rect area) {
  const McuGrid grid(handle);
  decoder_ = &decoder;
  area_ = area;
  band_ = {area.top, area.left, 0, area.width};
  mcu_blocks_ = grid.blocks;
  const size_t band_bytes = size_t(band_rows) * area.width * mcu_blocks_ * sizeof(JBLOCK);
  coefficients_ = reinterpret_cast<int16_t *>(memory_.reserve(band_bytes));
  row_ = column_ = 0;
  columns_ = grid.size.width;
  has_succeeded_ = true;
  attached = this;
  reinterpret_cast<EntropyDecoder *>(handle.entropy)->decode_mcu =
      [](j_decompress_ptr, JBLOCKROW *blocks) -> boolean {
    attached->give_next_mcu(blocks);
    return TRUE;
  };
}

// `blocks` hold zeros, or are null if libjpeg is skipping the row.
void LibjpegFeed::give_next_mcu(JBLOCKROW *blocks) {
  const bool is_inside = row_ >= area_.top && row_ < area_.bottom() && column_ >= area_.left &&
                         column_ < area_.right();
  if (blocks && is_inside && has_succeeded_) {
    if (row_ >= band_.bottom()) {
      band_ = area_.overlap({row_, area_.left, band_rows, area_.width});
      has_succeeded_ = decoder_->decode(band_, *this);
    }
    for (size_t block = 0; block < mcu_blocks_; ++block)
      std::memcpy(blocks[block], mcu_at(row_, column_) + block * block_size, sizeof(JBLOCK));
  }
  if (++column_ == columns_) {
    column_ = 0;
    ++row_;
  }
}

bool LibjpegFeed::take(int row, int column, int count, const int16_t *coefficients) {
  std::copy_n(coefficients, count * mcu_blocks_ * block_size, mcu_at(row, column));
  return true;
}

int16_t *LibjpegFeed::mcu_at(int row, int column) const {
  const size_t number = size_t(row - band_.top) * band_.width + (column - band_.left);
  return coefficients_ + number * mcu_blocks_ * block_size;
}

} // namespace tonearm
