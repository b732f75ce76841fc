#pragma once

#include "base/image.hpp"

namespace tonearm {

// Gray or RGB from the first band, or from the first three if there are so many.
// Returns `image` itself when it already has that many channels.
Image with_channels(const Image &image, int channels, Buffer &buffer);

// Gray and alpha, or RGBA, as RGB over the background. Alpha in floats is opaque at 65,535.
Image composited(const Image &image, const PixelOptions &options, Buffer &buffer);
// Bytes as floats from black to white, and the reverse.
Image widened(const Image &bytes, const PixelOptions &options, Buffer &buffer);
Image narrowed(const Image &floats, const PixelOptions &options, Buffer &buffer);

// Copies every channel of `from` into those of `to` that begin at `first`. Bytes may become floats.
void copy_bands(const Image &from, const Image &to, int first);

} // namespace tonearm
