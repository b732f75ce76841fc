// Steps that scale and shift each channel. The canvas defers them, and applies them in one pass.
#pragma once

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Affine {
  PerChannel scale, shift;
  // How many channels the numbers are meant for, or zero if they suit any image.
  int channels = 0;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size, Rect wanted) const { return wanted; }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const {
    if (channels != 0 && channels != canvas.pixels().channels)
      throw UnsupportedRecord(
          FailureKind::misfit,
          "normalize has values for " + std::to_string(channels) +
              " channels where the image has " + std::to_string(canvas.pixels().channels) +
              ". Give it one mean and std for each channel, such as normalize(0.5, 0.25)");
    canvas.tone().then(scale, shift);
  }
  Description describe() const {
    return description("affine", scale[0], scale[1], scale[2], shift[0], shift[1], shift[2]);
  }
};

struct Contrast {
  double factor;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const {
    canvas.tone().then_contrast(factor, canvas.moments());
  }
  Description describe() const { return description("contrast", factor); }
};

struct Standardize {

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &) const {
    const Image &pixels = canvas.pixels();
    canvas.tone().then_standardize(canvas.moments(), pixels.channels,
                                   pixels.row_values() * pixels.size.height);
  }
  Description describe() const { return description("standardize"); }
};

} // namespace step

namespace instruction {

// It takes one scale and shift for all channels, or one for each.
struct ScaleAndShift {
  static constexpr auto name = "scale_and_shift";
  step::Affine affine;

  explicit ScaleAndShift(Arguments &given) {
    const auto scale = given.numbers("scale", 1, max_channels);
    const auto shift = given.numbers("shift", scale.size(), scale.size());
    const int count = int(scale.size());
    affine = {PerChannel(given.kept(scale)), PerChannel(given.kept(shift)), count == 1 ? 0 : count};
  }
  void draw(Size, Random &, auto &steps) const { steps.push_back(affine); }
};

struct RandomBrightness {
  static constexpr auto name = "brightness";
  Interval amount;

  explicit RandomBrightness(Arguments &given) : amount(given.interval("amount")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Affine{1, amount.draw(random)});
  }
};

struct RandomContrast {
  static constexpr auto name = "contrast";
  Interval amount;

  explicit RandomContrast(Arguments &given) : amount(given.interval("amount")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Contrast{amount.draw(random)});
  }
};

struct StandardizeImage {
  static constexpr auto name = "standardize";

  explicit StandardizeImage(Arguments &) {}
  void draw(Size, Random &, auto &steps) const { steps.push_back(step::Standardize{}); }
};

} // namespace instruction

template <> struct InstructionsOf<step::Affine> {
  using List = std::tuple<instruction::ScaleAndShift, instruction::RandomBrightness>;
};
template <> struct InstructionsOf<step::Contrast> {
  using List = std::tuple<instruction::RandomContrast>;
};
template <> struct InstructionsOf<step::Standardize> {
  using List = std::tuple<instruction::StandardizeImage>;
};

} // namespace tonearm
