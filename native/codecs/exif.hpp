// EXIF orientation: how a viewer turns the stored pixels.
#pragma once

#include "base/image.hpp"

namespace tonearm {

constexpr int upright = 1;

// From 1 to 8. A block that is absent or makes no sense means upright, as it does to viewers.
int exif_orientation(Bytes tiff);

Image turn_upright(const Image &stored, int orientation, Buffer &buffer);

// The reversals are those of the stored image, and come before the transposition.
struct Turning {
  bool transposed, last_column_first, last_row_first;
};

inline Turning turning_of(int orientation) {
  return {orientation >= 5, orientation == 2 || orientation == 3 || orientation >= 7,
          orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7};
}

} // namespace tonearm
