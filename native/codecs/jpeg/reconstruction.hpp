// From coefficients to pixels, for the usual kinds of JPEG, with libjpeg's result to the bit.
#pragma once

#include "codecs/jpeg/coefficients.hpp"
#include "kernels/jpeg_kernels.hpp"

namespace tonearm {

class Reconstruction final : public McuSink {
public:
  // Gray, or YCbCr with 4:4:4, 4:2:2 or 4:2:0 sampling, at full size and with the accurate DCT.
  static bool can_do(const jpeg_decompress_struct &handle);

  // The MCUs of `area` are to come.
  void begin(const jpeg_decompress_struct &handle, Rect area);
  bool take(int row, int column, int count, const int16_t *coefficients) override;
  // `window` is in pixels. The area must reach a pixel further wherever chroma is subsampled.
  Image finish(Rect window, Buffer &buffer);

private:
  struct Plane {
    // Its blocks in one MCU, and the place there of the first.
    Size blocks;
    size_t first_block;
    QuantisationTable quantisation;
    // The samples that `samples` holds, and the size of the whole component.
    Rect held;
    Size whole;
    Image samples;
    Buffer memory, upsampled;
  };

  static const uint8_t *upsampled_row(Plane &chroma, Size factor, int y, Rect window);

  Rect area_;
  size_t mcu_slots_ = 0, plane_count_ = 0;
  std::array<Plane, 3> planes_;
};

} // namespace tonearm
