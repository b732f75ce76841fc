// What comes between two runs of steps: the user's function, or an op that takes in other records.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

// The place of one record's image in a mosaic.
struct Tile {
  // The image is fitted within the output, and then scaled.
  Size output;
  double scale;
  Method method;
  // The point that lies at `anchor`, as fractions of the image's width and height.
  Point corner, anchor;
  // The part of the output that it may cover.
  Rect clip;
  // An object is dropped if less of its box is left, or a side is shorter.
  double min_visible, min_size;

  // Appends the steps that give what is seen of an image, and returns where that lies.
  Rect place(Size image, Steps &steps) const;
};

namespace join {

struct Function {
  // Whether it is given the targets with the image.
  bool takes_targets;
};

struct Mosaic {
  static constexpr size_t tiles = 4;

  Size size;
  Interval scale;
  double translate;
  Method method;
  Fill fill;
  double min_visible, min_size;
  KeptNumbers kept_numbers;

  // The first tile has the most room. Without partners it is the only one.
  std::vector<Tile> draw(bool has_partners, Random &random) const;
};

struct CopyPaste {
  // The chance of each of the partner's objects.
  double fraction;
};

struct Mixup {
  double alpha;

  // The share that the image keeps of itself, from Beta(alpha, alpha).
  double draw(Random &random) const;
};

} // namespace join

using Join = std::variant<join::Function, join::Mosaic, join::CopyPaste, join::Mixup>;

// Throws std::invalid_argument, as make_instruction does.
Join make_join(const std::string &name, Arguments::ByName arguments);

// How many records a sample may hold after these. Its own comes first, and each partner of
// copy_paste or mixup has gone through the joins before that one.
size_t piece_count(std::span<const Join> joins);

} // namespace tonearm
