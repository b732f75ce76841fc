// The coefficients of a sequential JPEG. Reading them is most of the time that a photo takes, and
// libjpeg works as hard on blocks outside the window as on those inside. This passes over them
// several symbols at a time. It also finds damage that libjpeg passes in silence.
#pragma once

#include <cstdio>
#include <vector>

#include <jpeglib.h>

#include "base/buffer.hpp"
#include "codecs/jpeg/huffman.hpp"

namespace tonearm {

// A lossless scan's header holds a predictor where the others give their first coefficient.
inline bool is_lossless(const jpeg_decompress_struct &handle) {
  return !handle.progressive_mode && handle.Ss > 0 && handle.Se == 0;
}

// A thread keeps one, for its memory.
class JpegScan {
public:
  enum class Fault {
    none,
    // The data may go on in a form that only libjpeg reads, so this one is for libjpeg to judge.
    ran_out,
    unknown_code,
    overfull_block,
    blocks_left_over,
  };

  // Null for a file so small that building the tables would cost more than they save.
  JpegScan *if_it_pays(Bytes encoded) { return encoded.size() < 2048 ? nullptr : this; }

  // Call after jpeg_start_decompress and jpeg_crop_scanline, with the first pixel column that they
  // chose. `data` is all that follows the scan's header. False if the picture is of another kind.
  bool open(jpeg_decompress_struct &handle, Bytes data, int left, int reduction);
  // The next MCU. `blocks` hold zeros, or are null if libjpeg is skipping the row.
  void read(JBLOCKROW *blocks);
  // After a fault, what was read is not to be used.
  Fault fault() const { return fault_; }

private:
  struct Block {
    int component;
    const HuffmanCode *dc, *ac;
    bool is_needed;
  };

  bool choose_codes(const jpeg_decompress_struct &handle);
  bool unstuff(Bytes data);
  void begin_interval();
  bool are_blocks_left_over() const;

  // The DC codes, then the AC codes.
  std::vector<HuffmanCode> codes_;
  std::vector<Block> blocks_;
  Buffer buffer_;
  // The scan without its escapes and markers, and the offset at which each restart interval ends.
  const uint8_t *data_ = nullptr;
  std::vector<size_t> interval_ends_;

  size_t position_ = 0, interval_ = 0;
  uint32_t interval_mcus_ = 0, mcus_left_ = 0, mcus_after_interval_ = 0;
  uint32_t column_ = 0, columns_ = 0, first_wanted_ = 0, end_wanted_ = 0;
  std::array<int16_t, MAX_COMPS_IN_SCAN> last_dc_{};
  Fault fault_ = Fault::none;
};

} // namespace tonearm
