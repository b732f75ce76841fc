// What the first bytes of an image file say, without decoding it.
#pragma once

#include "base/bytes.hpp"

namespace tonearm {

// Whether these begin as one of the formats that are read. A few raw images do too.
bool has_file_signature(Bytes bytes);
// Whether they are a PNG or a whole JPEG, which no raw image spells by chance.
bool is_surely_file(Bytes bytes);

} // namespace tonearm
