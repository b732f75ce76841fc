// Turns the image as a viewer turns one that has an EXIF orientation.
#pragma once

#include "codecs/exif.hpp"
#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Orient {
  int orientation;

  static constexpr bool is_geometric = true;
  Size size_after(Size input) const {
    return orientation >= 5 ? Size{input.width, input.height} : input;
  }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const {
    canvas.replace(turn_upright(canvas.pixels(), orientation, canvas.spare()));
    canvas.set_area(Rect::whole(canvas.pixels().size));
  }
  Move move(Size input) const {
    const auto [transposed, last_column_first, last_row_first] = turning_of(orientation);
    Matrix forward;
    if (last_column_first)
      forward = forward.then({-1, 0, double(input.width)});
    if (last_row_first)
      forward = forward.then({1, 0, 0, 0, -1, double(input.height)});
    if (transposed)
      forward = forward.then({0, 1, 0, 1, 0, 0});
    return Move::by(forward, Border::same);
  }
  void for_pair(const PairScale &, auto &steps) const { steps.push_back(*this); }
  Description describe() const { return description("orient", orientation); }
};

} // namespace step

namespace instruction {

struct VerticalFlip {
  static constexpr auto name = "vertical_flip";

  explicit VerticalFlip(Arguments &) {}
  void draw(Size, Random &, auto &steps) const { steps.push_back(step::Orient{4}); }
};

struct QuarterTurns {
  static constexpr auto name = "quarter_turns";
  Interval turns;

  explicit QuarterTurns(Arguments &given) : turns(given.interval("turns")) {}
  void draw(Size, Random &random, auto &steps) const {
    constexpr int orientations[] = {1, 8, 3, 6};
    if (const int count = turns.draw_integer(random))
      steps.push_back(step::Orient{orientations[count & 3]});
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Orient> {
  using List = std::tuple<instruction::VerticalFlip, instruction::QuarterTurns>;
};

} // namespace tonearm
