// Testing each record against what was only inferred about its raw pixels.
#pragma once

#include <optional>

#include "codecs/raw.hpp"

namespace tonearm {

// Each part of the layout that is a guess has the advice for a record that contradicts it.
struct Guesses {
  std::optional<std::string> shape, type, sign, order;
  // What the records that the type was judged from had.
  size_t pixel_bytes = 0;
  // The advice for a record that is not gray, RGB or RGBA.
  std::string bands{};
};

// Returns the image with its channels counted. A contradiction is a UnsupportedRecord, since the
// record is sound. `is_typed` says that the record itself gave the type of its numbers.
RawImage checked_against(const Guesses &guesses, RawImage input, bool is_typed);

} // namespace tonearm
