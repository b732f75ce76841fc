// What the per-record work asks of Python.
#pragma once

#include "base/image.hpp"

namespace tonearm {

class PythonCallbacks {
public:
  // Decodes a format that has no native decoder into `buffer`, or throws BadRecord.
  virtual Image decode(Bytes encoded, bool exif, PixelOptions pixels, Buffer &buffer) = 0;
  // The EXIF orientation by which decode() turns such a file.
  virtual int orientation(Bytes encoded) = 0;
  // Like decode(), with the values as they are stored. A palette is applied only `with_colours`.
  virtual Image decode_mask(Bytes encoded, bool with_colours, Buffer &buffer) = 0;
  // Runs the recipe's `function`th user function. `image` does not lie in `buffer`.
  virtual Image apply(int function, const Image &image, uint64_t seed, Buffer &buffer) = 0;

protected:
  ~PythonCallbacks() = default;
};

} // namespace tonearm
