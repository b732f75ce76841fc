// What one raw image's values show of its type, order and width. Each test looks at a few
// values first, and says yes only by a margin that real images of the expected form do not reach.
#pragma once

#include "codecs/raw.hpp"

namespace tonearm {

// Whether any of these 16-bit values differs between int16 and uint16.
bool has_top_bit(Bytes bytes);
// Whether the values are ordinary ones for an image of 4-byte or 8-byte numbers, and not all zero.
bool looks_like_floats(Bytes bytes, size_t value_bytes);
bool looks_like_integers(Bytes bytes, size_t value_bytes);

// These take an image whose length fits its size and channels.
bool shows_other_order(const RawImage &input);
bool shows_other_width(const RawImage &input);
bool has_varied_fourth_band(const RawImage &input);

} // namespace tonearm
