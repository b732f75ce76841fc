// Gives libjpeg our coefficients in place of its own Huffman decoding, for the images and the
// CPUs that Reconstruction does not serve. That takes a pointer which libjpeg does not publish.
#pragma once

#include "codecs/jpeg/baseline.hpp"
#include "codecs/jpeg/loaded_library.hpp"

namespace tonearm {

class LibjpegFeed final : public McuSink {
public:
  // The pointer lies alike in 2.1 and 3. A later major version is left alone until checked.
  static bool is_possible() {
    return libjpeg_is_recent() && LIBJPEG_TURBO_VERSION_NUMBER < 4'000'000;
  }

  // Call after jpeg_start_decompress. MCUs outside `area` are left as zeros.
  void attach(jpeg_decompress_struct &handle, BaselineDecoder &decoder, Rect area);
  // Once the rows are read: whether the decoder gave all that it was asked for.
  bool has_succeeded() const { return has_succeeded_; }

  bool take(int row, int column, int count, const int16_t *coefficients) override;

private:
  void give_next_mcu(JBLOCKROW *blocks);
  int16_t *mcu_at(int row, int column) const;

  BaselineDecoder *decoder_ = nullptr;
  // The rows of the area that are decoded at a time.
  Rect area_, band_;
  Buffer memory_;
  int16_t *coefficients_ = nullptr;
  size_t mcu_blocks_ = 0;
  int row_ = 0, column_ = 0, columns_ = 0;
  bool has_succeeded_ = false;
};

} // namespace tonearm
