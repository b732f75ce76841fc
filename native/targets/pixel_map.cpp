#include "targets/pixel_map.hpp"

#include <numeric>

namespace tonearm {
namespace {

// The pixel that holds this position along a side, or -1 for padding.
int pixel_at(double position, int side, Border border) {
  // A resize has no padding. Its exact ties must not be decided by rounding error.
  if (border == Border::same)
    return int(std::clamp(position + 1e-9, 0.0, side - 1.0));
  return position >= 0 && position < side ? int(position) : -1;
}

void follow(std::vector<int> &indices, double scale, double shift, int side, Border border) {
  for (int &index : indices)
    if (index >= 0)
      index = pixel_at(scale * (index + 0.5) + shift, side, border);
}

bool keeps_axes(const Matrix &m) { return (m.b == 0 && m.d == 0) || (m.a == 0 && m.e == 0); }

} // namespace

void PixelMap::build(const Trace &trace) {
  stored_width_ = size_t(trace.stored_size().width);
  transposed_ = is_dense_ = false;
  rows_.resize(size_t(trace.size().height));
  columns_.resize(size_t(trace.size().width));
  std::iota(rows_.begin(), rows_.end(), 0);
  std::iota(columns_.begin(), columns_.end(), 0);
  for (auto entry = trace.entries().rbegin(); entry != trace.entries().rend(); ++entry) {
    if (!is_dense_ && !keeps_axes(entry->move.backward))
      make_dense();
    is_dense_ ? follow_pixels(*entry) : follow_axes(*entry);
  }
}

void PixelMap::follow_axes(const Trace::Entry &entry) {
  const auto [a, b, c, d, e, f] = entry.move.backward;
  const auto [height, width] = entry.input;
  std::vector<int> &xs = transposed_ ? rows_ : columns_, &ys = transposed_ ? columns_ : rows_;
  if (b == 0 && d == 0) {
    follow(xs, a, c, width, entry.move.border);
    follow(ys, e, f, height, entry.move.border);
  } else {
    follow(xs, d, f, height, entry.move.border);
    follow(ys, b, c, width, entry.move.border);
    transposed_ = !transposed_;
  }
}

void PixelMap::make_dense() {
  is_dense_ = true;
  pixels_.clear();
  for (const int row : rows_)
    for (const int column : columns_) {
      const Pixel pixel = transposed_ ? Pixel{row, column} : Pixel{column, row};
      pixels_.push_back(row < 0 || column < 0 ? Pixel{-1, -1} : pixel);
    }
}

void PixelMap::follow_pixels(const Trace::Entry &entry) {
  const auto [a, b, c, d, e, f] = entry.move.backward;
  for (Pixel &pixel : pixels_) {
    if (pixel.x < 0)
      continue;
    // In a warp's own order of operations, so that both round alike.
    const double x = pixel.x + 0.5, y = pixel.y + 0.5;
    const Pixel source{pixel_at(a * x + (b * y + c), entry.input.width, entry.move.border),
                       pixel_at(d * x + (e * y + f), entry.input.height, entry.move.border)};
    pixel = source.y < 0 ? Pixel{-1, -1} : source;
  }
}

} // namespace tonearm
