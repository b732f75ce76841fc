// Where a geometric step takes each point. A pixel's centre is at +0.5.
#pragma once

#include <cmath>

#include "base/image.hpp"

namespace tonearm {

struct Point {
  double x, y;
};

// Takes (x, y) to (a x + b y + c, d x + e y + f).
struct Matrix {
  double a = 1, b = 0, c = 0, d = 0, e = 1, f = 0;

  static Matrix shift(double across, double down) { return {1, 0, across, 0, 1, down}; }
  static Matrix scale(double across, double down) { return {across, 0, 0, 0, down, 0}; }

  Point operator()(Point p) const { return {a * p.x + b * p.y + c, d * p.x + e * p.y + f}; }
  Matrix then(const Matrix &next) const {
    const Point origin = next({c, f});
    return {next.a * a + next.b * d, next.a * b + next.b * e, origin.x,
            next.d * a + next.e * d, next.d * b + next.e * e, origin.y};
  }
  double determinant() const { return a * e - b * d; }
  Matrix inverse() const {
    const double n = determinant();
    return {e / n, -b / n, (b * f - e * c) / n, -d / n, a / n, (d * c - a * f) / n};
  }
};

struct Box {
  double x0, y0, x1, y1;

  static Box of(Rect r) {
    return {double(r.left), double(r.top), double(r.right()), double(r.bottom())};
  }
  double area() const { return (x1 - x0) * (y1 - y0); }
  Point centre() const { return {(x0 + x1) / 2, (y0 + y1) / 2}; }
  bool surrounds(Point p) const { return p.x > x0 && p.x < x1 && p.y > y0 && p.y < y1; }
  Box clipped(const Box &to) const {
    return {std::clamp(x0, to.x0, to.x1), std::clamp(y0, to.y0, to.y1),
            std::clamp(x1, to.x0, to.x1), std::clamp(y1, to.y0, to.y1)};
  }
  double iou(const Box &other) const {
    const double shared = clipped(other).area();
    return shared / (area() + other.area() - shared);
  }
};

// What happens at the edge of a step's output.
enum class Border {
  // The output shows all of the input, and nothing else.
  same,
  // The output shows all of the input, with padding around it.
  pads,
  // Part of the input may be lost, and there may be padding.
  crops,
  // Like `crops`, and an object is lost with its centre.
  crops_by_centre,
};

struct Move {
  // From the input to the output, and back.
  Matrix forward, backward;
  Border border;

  static Move by(const Matrix &forward, Border border) {
    return {forward, forward.inverse(), border};
  }
};

// How a paired image compares with the image, at the input of one step.
struct PairScale {
  Size input, pair;
  // The ratios of their stored sizes, which the outputs keep as nearly as whole pixels can.
  double down, across;

  Size of(Size output) const {
    const auto scaled = [](int side, double ratio) {
      return std::max(int(side * ratio + 1e-6), 1);
    };
    return {scaled(output.height, down), scaled(output.width, across)};
  }
  Matrix to_pair() const {
    return Matrix::scale(double(pair.width) / input.width, double(pair.height) / input.height);
  }
};

} // namespace tonearm
