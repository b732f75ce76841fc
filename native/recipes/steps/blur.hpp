// Gaussian blur, with the image reflected at its edges.
#pragma once

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Blur {
  int radius;
  double sigma;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return false; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const { return description("blur", radius, sigma); }
};

} // namespace step

namespace instruction {

struct GaussianBlur {
  static constexpr auto name = "gaussian_blur";
  int kernel_size;
  Interval sigma;

  explicit GaussianBlur(Arguments &given)
      : kernel_size(given.integer("kernel_size")), sigma(given.interval("sigma")) {}
  void draw(Size, Random &random, auto &steps) const {
    steps.push_back(step::Blur{kernel_size / 2, sigma.draw(random)});
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Blur> {
  using List = std::tuple<instruction::GaussianBlur>;
};

} // namespace tonearm
