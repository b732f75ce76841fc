#include "recipes/trace.hpp"

namespace tonearm {
namespace {

bool crops(Border border) { return border == Border::crops || border == Border::crops_by_centre; }

Box bounds_of(const Box &box, const Matrix &matrix) {
  const Point first = matrix({box.x0, box.y0});
  Box bounds{first.x, first.y, first.x, first.y};
  for (const Point corner : {Point{box.x1, box.y0}, {box.x0, box.y1}, {box.x1, box.y1}}) {
    const auto [x, y] = matrix(corner);
    bounds = {std::min(bounds.x0, x), std::min(bounds.y0, y), std::max(bounds.x1, x),
              std::max(bounds.y1, y)};
  }
  return bounds;
}

// A box that was stored with no width or height is kept for as long as it lies in the window.
bool reaches_into(double low, double high, int side) {
  return low == high ? low >= 0 && low <= side : high > 0 && low < side;
}

// False if the object is lost.
bool crop(MovedBox &moved, const Trace::Entry &entry) {
  const Box before = moved.box, window = Box::of(Rect::whole(entry.output));
  if (entry.move.border == Border::crops_by_centre && !window.surrounds(before.centre()))
    return false;
  moved.box = before.clipped(window);
  if (before.area() > 0)
    moved.visible *= moved.box.area() / before.area();
  return reaches_into(before.x0, before.x1, entry.output.width) &&
         reaches_into(before.y0, before.y1, entry.output.height);
}

} // namespace

void Trace::begin(Size stored) {
  stored_ = size_ = stored;
  entries_.clear();
}

void Trace::add(const Step &step) {
  if (const auto move = move_of(step, size_)) {
    entries_.push_back({*move, size_, size_after(step, size_)});
    size_ = entries_.back().output;
  }
}

void Trace::add_reduction(int reduction) {
  const Size reduced{(size_.height + reduction - 1) / reduction,
                     (size_.width + reduction - 1) / reduction};
  const Matrix forward = Matrix::scale(1.0 / reduction, 1.0 / reduction);
  entries_.push_back({Move::by(forward, Border::same), size_, reduced});
  size_ = reduced;
}

Matrix Trace::matrix() const {
  Matrix whole;
  for (const Entry &entry : entries_)
    whole = whole.then(entry.move.forward);
  return whole;
}

Point Trace::crop_offset() const {
  const Box whole = bounds_of(Box::of(Rect::whole(stored_)), matrix());
  return {-whole.x0, -whole.y0};
}

std::vector<MovedBox> Trace::move(std::span<const Box> stored) const {
  std::vector<MovedBox> kept;
  for (size_t object = 0; object < stored.size(); ++object) {
    MovedBox moved{stored[object], int64_t(object)};
    const bool survives = std::ranges::all_of(entries_, [&](const Entry &entry) {
      moved.box = bounds_of(moved.box, entry.move.forward);
      return !crops(entry.move.border) || crop(moved, entry);
    });
    if (survives)
      kept.push_back(moved);
  }
  return kept;
}

MovedPoint Trace::move(Point stored) const {
  MovedPoint moved{stored};
  for (const Entry &entry : entries_) {
    const auto [x, y] = moved.point = entry.move.forward(moved.point);
    const bool is_inside = x >= 0 && x <= entry.output.width && y >= 0 && y <= entry.output.height;
    if (crops(entry.move.border) && !is_inside)
      moved.is_visible = false;
  }
  return moved;
}

} // namespace tonearm
