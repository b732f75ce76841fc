// Reads coordinates out of a record's features.
#pragma once

#include "codecs/wrapping.hpp"
#include "recipes/move.hpp"
#include "records/record.hpp"

namespace tonearm {

struct NumberSource {
  // One key whose values are interleaved, or a key for each coordinate.
  std::vector<std::string> keys;
  // How numbers that are stored as bytes are read. A tensor states its own type.
  Wrapping wrapping = Wrapping::none;
  Number number = Number::float32;
  // Whether coordinates are fractions of the image's width and height.
  bool normalized = false;
};

// The values in rows of `width`. A record that lacks the keys has no rows.
std::vector<double> read_rows(const NumberSource &source, size_t width, Record &record,
                              Buffer &scratch);

// Such as "object 3 under 'boxes' ".
std::string naming(const char *noun, size_t number, const NumberSource &source);

// Fails if `points`, in pixels, show that the source's units are not those declared. Messages
// name the `noun` that is at fault, each of which has `points_a_row` of them.
void require_plausible(std::span<const Point> points, size_t points_a_row, const char *noun,
                       const NumberSource &source, Size input);

} // namespace tonearm
