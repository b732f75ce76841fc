// Steps that change floats in place, with TensorFlow's meaning: only Clip clips.
#pragma once

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Saturation {
  float factor;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size, Rect wanted) const { return wanted; }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("saturation", factor); }
};

struct Hue {
  float turn;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size, Rect wanted) const { return wanted; }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("hue", turn); }
};

struct Clip {
  float low, high;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size, Rect wanted) const { return wanted; }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("clip", low, high); }
};

} // namespace step

namespace instruction {

struct RandomSaturation {
  static constexpr auto name = "saturation";
  Interval amount;

  explicit RandomSaturation(Arguments &given) : amount(given.interval("amount")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Saturation{float(amount.draw(random))});
  }
};

struct RandomHue {
  static constexpr auto name = "hue";
  Interval amount;

  explicit RandomHue(Arguments &given) : amount(given.interval("amount")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Hue{float(amount.draw(random))});
  }
};

struct FixedClip {
  static constexpr auto name = "clip";
  step::Clip clip;

  explicit FixedClip(Arguments &given)
      : clip{float(given.number("low")), float(given.number("high"))} {}
  void draw(Size, Random &, auto &steps) const { steps.push_back(clip); }
};

} // namespace instruction

template <> struct InstructionsOf<step::Saturation> {
  using List = std::tuple<instruction::RandomSaturation>;
};
template <> struct InstructionsOf<step::Hue> {
  using List = std::tuple<instruction::RandomHue>;
};
template <> struct InstructionsOf<step::Clip> {
  using List = std::tuple<instruction::FixedClip>;
};

} // namespace tonearm
