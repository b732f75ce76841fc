// The geometry of one sample, from its stored image to its output. Every target replays it.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

struct MovedBox {
  Box box;
  // Which of the record's objects this is.
  int64_t object;
  // The share of its area that crops have left.
  double visible = 1;
};

struct MovedPoint {
  Point point;
  // False once a crop has cut it off.
  bool is_visible = true;
};

class Trace {
public:
  struct Entry {
    Move move;
    Size input, output;
  };

  void begin(Size stored);
  void add(const Step &step);
  // A JPEG that is decoded `reduction` times smaller, with its size rounded up.
  void add_reduction(int reduction);

  std::span<const Entry> entries() const { return entries_; }
  Size stored_size() const { return stored_; }
  Size size() const { return size_; }
  Matrix matrix() const;
  // Where the output begins in the whole image, once that is at the output's scale and orientation.
  Point crop_offset() const;

  // Boxes are clipped at each crop, and dropped where nothing of them is left.
  std::vector<MovedBox> move(std::span<const Box> stored) const;
  MovedPoint move(Point stored) const;

private:
  Size stored_, size_;
  std::vector<Entry> entries_;
};

} // namespace tonearm
