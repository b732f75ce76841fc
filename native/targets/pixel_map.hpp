// For each pixel of a sample's output, the stored pixel whose centre is nearest.
#pragma once

#include "recipes/trace.hpp"

namespace tonearm {

// It goes back through the trace one step at a time, so a mask comes out as it would if each step
// were applied to it in turn. All of a sample's masks share one map.
class PixelMap {
public:
  void build(const Trace &trace);

  // `stored` has the trace's stored size, and `out` its output size. Both are packed.
  template <typename T> void gather(const T *stored, T padding, T *out) const {
    if (is_dense_) {
      for (const Pixel pixel : pixels_)
        *out++ = pixel.x < 0 ? padding : stored[size_t(pixel.y) * stored_width_ + pixel.x];
      return;
    }
    const size_t width = columns_.size();
    const size_t row_step = transposed_ ? 1 : stored_width_;
    const size_t column_step = transposed_ ? stored_width_ : 1;
    for (size_t y = 0; y < rows_.size(); ++y, out += width) {
      if (rows_[y] < 0) {
        std::fill_n(out, width, padding);
      } else if (y > 0 && rows_[y] == rows_[y - 1]) {
        std::copy_n(out - width, width, out);
      } else {
        const T *row = stored + rows_[y] * row_step;
        const int *columns = columns_.data();
        for (size_t x = 0; x < width; ++x)
          out[x] = columns[x] < 0 ? padding : row[columns[x] * column_step];
      }
    }
  }

private:
  // A negative index is padding.
  struct Pixel {
    int x, y;
  };

  void follow_axes(const Trace::Entry &entry);
  void make_dense();
  void follow_pixels(const Trace::Entry &entry);

  size_t stored_width_ = 0;
  // While steps keep the axes, each output row and column has one index. If `transposed_`, a row's
  // is a stored x, and a column's a stored y.
  std::vector<int> rows_, columns_;
  bool transposed_ = false;
  // After a rotation or a shear, each output pixel has its own.
  bool is_dense_ = false;
  std::vector<Pixel> pixels_;
};

} // namespace tonearm
