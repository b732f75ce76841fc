// EXIF orientation: how a viewer turns the stored pixels.
#pragma once

#include "base/image.hpp"

namespace tonearm {

constexpr int upright = 1;

// From 1 to 8. A block that is absent or makes no sense means upright, as it does to viewers.
int exif_orientation(Bytes tiff);

Image turn_upright(const Image &stored, int orientation, Buffer &buffer);

} // namespace tonearm
