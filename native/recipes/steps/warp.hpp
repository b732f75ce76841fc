// Moves the pixels by an affine map, keeping the size.
#pragma once

#include <cmath>
#include <numbers>

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

// The pixel at (x, y) comes from (a x + b y + c, d x + e y + f).
struct Warp {
  using Coefficients = std::array<double, 6>;

  Coefficients matrix;
  bool bilinear;
  Fill fill;

  static constexpr bool is_geometric = true;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return false; }
  void apply(Canvas &canvas, const Regions &) const;
  Move move(Size) const {
    const auto [a, b, c, d, e, f] = matrix;
    const Matrix backward{a, b, c, d, e, f};
    return {backward.inverse(), backward, Border::crops};
  }
  void for_pair(const PairScale &scale, auto &steps) const {
    const auto [a, b, c, d, e, f] =
        scale.to_pair().inverse().then(move(scale.input).backward).then(scale.to_pair());
    steps.push_back(Warp{{a, b, c, d, e, f}, bilinear, fill});
  }
  Description describe() const {
    const auto [a, b, c, d, e, f] = matrix;
    return description("warp", a, b, c, d, e, f, bilinear, fill[0], fill[1], fill[2]);
  }
};

} // namespace step

namespace instruction {

inline double radians(double degrees) { return degrees * std::numbers::pi / 180; }

// Undoes torchvision's affine: shear, turn clockwise and scale about the centre, then shift.
inline step::Warp::Coefficients inverse_of(Size size, double turn, double shear_x, double shear_y,
                                           double scale, double shift_x, double shift_y) {
  const double cosine = std::cos(turn - shear_y) / std::cos(shear_y);
  const double sine = std::sin(turn - shear_y) / std::cos(shear_y);
  const double a = (std::cos(turn) - sine * std::tan(shear_x)) / scale, d = -sine / scale;
  const double b = (std::sin(turn) + cosine * std::tan(shear_x)) / scale, e = cosine / scale;
  const double centre_x = size.width / 2.0, centre_y = size.height / 2.0;
  const double x = centre_x + shift_x, y = centre_y + shift_y;
  return {a, b, centre_x - a * x - b * y, d, e, centre_y - d * x - e * y};
}

// The arguments that all instructions that warp share.
struct WarpStyle {
  Sampling sampling;
  Fill fill;

  explicit WarpStyle(Arguments &given)
      : sampling(given.take<Sampling>("method")), fill(given.colour("fill")) {}
  step::Warp warp(const step::Warp::Coefficients &matrix) const {
    return {matrix, sampling == Sampling::bilinear, fill};
  }
};

struct RandomWarp {
  static constexpr auto name = "warp";
  // Angles are in degrees, and shifts are fractions of the width and the height.
  Interval degrees, shift_x, shift_y, scale, shear_x, shear_y;
  WarpStyle style;

  explicit RandomWarp(Arguments &given)
      : degrees(given.interval("degrees")), shift_x(given.interval("shift_x")),
        shift_y(given.interval("shift_y")), scale(given.interval("scale")),
        shear_x(given.interval("shear_x")), shear_y(given.interval("shear_y")), style(given) {}
  void draw(Size size, Random &random, auto &steps) const {
    const double turn = radians(degrees.draw(random));
    const double across = std::nearbyint(shift_x.draw(random) * size.width);
    const double down = std::nearbyint(shift_y.draw(random) * size.height);
    const double factor = scale.draw(random);
    const double slant_x = radians(shear_x.draw(random));
    const double slant_y = radians(shear_y.draw(random));
    steps.push_back(style.warp(inverse_of(size, turn, slant_x, slant_y, factor, across, down)));
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Warp> {
  using List = std::tuple<instruction::RandomWarp>;
};

} // namespace tonearm
