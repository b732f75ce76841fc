// Pillow's adjustments of bytes, which are what torchvision's and timm's augmentations use.
#pragma once

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Enhance {
  enum class Kind {
    brightness,
    contrast,
    colour,
    hue,
    sharpness,
    posterize,
    solarize,
    lift_shadows,
    autocontrast,
    equalize
  };
  Kind kind;
  double amount;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect wanted) const {
    const bool reads_other_pixels = kind == Kind::contrast || kind == Kind::sharpness ||
                                    kind == Kind::autocontrast || kind == Kind::equalize;
    return reads_other_pixels ? Rect::whole(input) : wanted;
  }
  bool allows_reduction(Size) const { return kind != Kind::sharpness; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("enhance", int(kind), amount); }
};

// Turns the hue by a fraction of the colour wheel, and multiplies the saturation and the value.
struct Hsv {
  float hue, saturation, value;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size, Rect wanted) const { return wanted; }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("hsv", hue, saturation, value); }
};

} // namespace step

namespace instruction {

struct ColorJitter {
  static constexpr auto name = "color_jitter";
  Interval brightness, contrast, saturation, hue;

  explicit ColorJitter(Arguments &given)
      : brightness(given.interval("brightness")), contrast(given.interval("contrast")),
        saturation(given.interval("saturation")), hue(given.interval("hue")) {}
  void draw(Size, Random &random, auto &steps) const {
    using Kind = step::Enhance::Kind;
    std::pair<Kind, Interval> order[] = {{Kind::brightness, brightness},
                                         {Kind::contrast, contrast},
                                         {Kind::colour, saturation},
                                         {Kind::hue, hue}};
    for (int i = 3; i > 0; --i)
      std::swap(order[i], order[random.integer(0, i)]);
    for (const auto &[kind, amounts] : order) {
      const double amount = amounts.draw(random), neutral = kind == Kind::hue ? 0 : 1;
      if (amount != neutral)
        steps.push_back(step::Enhance{kind, amount});
    }
  }
};

struct HsvJitter {
  static constexpr auto name = "hsv_jitter";
  Interval hue, saturation, value;

  explicit HsvJitter(Arguments &given)
      : hue(given.interval("hue")), saturation(given.interval("saturation")),
        value(given.interval("value")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Hsv{float(hue.draw(random)), float(saturation.draw(random)),
                              float(value.draw(random))});
  }
};

struct Grayscale {
  static constexpr auto name = "grayscale";

  explicit Grayscale(Arguments &) {}
  void draw(Size, Random &, auto &steps) const {
    steps.push_back(step::Enhance{step::Enhance::Kind::colour, 0});
  }
};

struct Solarize {
  static constexpr auto name = "solarize";
  double threshold;

  explicit Solarize(Arguments &given) : threshold(given.number("threshold")) {}
  void draw(Size, Random &, auto &steps) const {
    steps.push_back(step::Enhance{step::Enhance::Kind::solarize, threshold});
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Enhance> {
  using List = std::tuple<instruction::ColorJitter, instruction::Grayscale, instruction::Solarize>;
};

template <> struct InstructionsOf<step::Hsv> {
  using List = std::tuple<instruction::HsvJitter>;
};

} // namespace tonearm
