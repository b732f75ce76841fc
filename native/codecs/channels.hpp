#pragma once

#include "base/image.hpp"

namespace tonearm {

// Gray or RGB from gray, gray and alpha, RGB or RGBA. Alpha is dropped, not composited.
// Returns `image` itself when it already has that many channels.
Image with_channels(const Image &image, int channels, Buffer &buffer);

// Copies every channel of `from` into those of `to` that begin at `first`. Bytes may become floats.
void copy_bands(const Image &from, const Image &to, int first);

} // namespace tonearm
