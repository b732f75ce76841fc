// What one raw picture's values show of its type, order and width. Each test looks at a few
// values first, and says yes only by a margin that real pictures of the expected form do not reach.
#pragma once

#include "codecs/raw.hpp"

namespace tonearm {

// Whether any of these 16-bit values differs between int16 and uint16.
bool has_top_bit(Bytes bytes);
// Whether the values are ordinary ones for a picture of 4-byte or 8-byte numbers, and not all zero.
bool looks_like_floats(Bytes bytes, size_t value_bytes);
bool looks_like_integers(Bytes bytes, size_t value_bytes);

// These take a picture whose length fits its size and channels.
bool shows_other_order(const RawPicture &picture);
bool shows_other_width(const RawPicture &picture);
bool has_varied_fourth_band(const RawPicture &picture);

} // namespace tonearm
