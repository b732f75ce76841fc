// Fills a box with one value, or with noise.
#pragma once

#include <cmath>

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Erase {
  Rect box;
  float value;
  // The key of the noise that is used in place of `value`.
  std::optional<uint64_t> noise;

  static constexpr bool is_geometric = false;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect) const { return Rect::whole(input); }
  bool allows_reduction(Size) const { return false; }
  void apply(Canvas &canvas, const Regions &) const;
  Description describe() const {
    return description("erase", box.top, box.left, box.height, box.width, noise ? NAN : value);
  }
};

} // namespace step

namespace instruction {

struct RandomErasing {
  static constexpr auto name = "random_erasing";
  Interval scale, ratio;
  float value;
  bool uses_noise;

  explicit RandomErasing(Arguments &given)
      : scale(given.interval("scale")), ratio(given.interval("ratio")),
        value(float(given.number("value"))), uses_noise(given.take<bool>("noise")) {}
  void draw(Size size, Random &random, auto &steps) const {
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = scale.draw(random) * size.height * size.width;
      const double aspect = std::exp(random.uniform(std::log(ratio.low), std::log(ratio.high)));
      const int height = int(std::nearbyint(std::sqrt(area * aspect)));
      const int width = int(std::nearbyint(std::sqrt(area / aspect)));
      if (height < size.height && width < size.width) {
        const int top = random.integer(0, size.height - height);
        const Rect box{top, random.integer(0, size.width - width), height, width};
        const auto noise = uses_noise ? std::optional(random.bits()) : std::nullopt;
        steps.push_back(step::Erase{box, value, noise});
        return;
      }
    }
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Erase> {
  using List = std::tuple<instruction::RandomErasing>;
};

} // namespace tonearm
