// An image file's size and orientation, and proof that it is whole.
#pragma once

#include <optional>

#include "codecs/jpeg/jpeg.hpp"
#include "codecs/png/png.hpp"

namespace tonearm {

struct ImageInfo {
  Size size;
  int orientation;
};

struct ImageHeader : ImageInfo {
  // With alpha, if it has a band of its own.
  int channels, bits;
};

// Nothing unless `start` is the start of a JPEG or PNG file, as far as the end of its header.
std::optional<ImageHeader> read_header(Bytes start);

class Examiner {
public:
  // Nothing for formats other than JPEG and PNG. Throws BadRecord for a damaged file.
  std::optional<ImageInfo> examine(Bytes encoded);

private:
  JpegDecoders jpeg_decoders_;
  PngDecoder png_;
  Buffer pixels_;
};

} // namespace tonearm
