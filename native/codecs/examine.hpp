// Proof that an image file is whole, and the info that a record states about it.
#pragma once

#include <optional>

#include "codecs/jpeg/baseline.hpp"
#include "codecs/png/png.hpp"

namespace tonearm {

struct ImageInfo {
  Size size;
  int orientation;
};

class Examiner {
public:
  // Nothing for formats other than JPEG and PNG. Throws BadRecord for a damaged file.
  std::optional<ImageInfo> examine(Bytes encoded);

private:
  BaselineDecoder baseline_;
  PngDecoder png_;
  Buffer pixels_;
};

} // namespace tonearm
