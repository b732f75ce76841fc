// An image file's size and orientation, and proof that it is whole.
#pragma once

#include <optional>

#include "codecs/png/png.hpp"

namespace tonearm {

struct JpegDecoders;

struct ImageInfo {
  Size size;
  int orientation;
};

struct ImageHeader : ImageInfo {
  // With alpha, if it has a band of its own.
  int channels, bits;
};

// Nothing unless `start` is the start of a JPEG, a PNG or a still WebP, as far as the end of its
// header. A WebP's EXIF block counts as part of that, though it usually comes last.
std::optional<ImageHeader> read_header(Bytes start);

class Examiner {
public:
  Examiner();
  ~Examiner();

  // Nothing for a format that the core does not decode. Throws BadRecord for a damaged file.
  std::optional<ImageInfo> examine(Bytes encoded);

private:
  const std::unique_ptr<JpegDecoders> jpeg_decoders_;
  PngDecoder png_;
  Buffer pixels_;
};

} // namespace tonearm
