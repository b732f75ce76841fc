// Instructions that choose among steps of several kinds.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {
namespace instruction {

// "rand-mM-nN-mstdS-inc1": each chosen op is applied half the time, at a level from 0 to 10.
struct TimmRandAugment {
  static constexpr auto name = "timm_rand_augment";
  int num_ops;
  double magnitude, magnitude_std;
  WarpStyle style;

  explicit TimmRandAugment(Arguments &given)
      : num_ops(given.integer("num_ops")), magnitude(given.number("magnitude")),
        magnitude_std(given.number("magnitude_std")), style(given) {}
  void draw(Size size, Random &random, Steps &steps) const;
};

// torchvision's RandAugment, whose magnitudes go up to 30.
struct TorchvisionRandAugment {
  static constexpr auto name = "torchvision_rand_augment";
  int num_ops;
  double magnitude;
  WarpStyle style;

  explicit TorchvisionRandAugment(Arguments &given)
      : num_ops(given.integer("num_ops")), magnitude(given.number("magnitude")), style(given) {}
  void draw(Size size, Random &random, Steps &steps) const;
};

// torchvision's TrivialAugmentWide.
struct TrivialAugment {
  static constexpr auto name = "trivial_augment";
  WarpStyle style;

  explicit TrivialAugment(Arguments &given) : style(given) {}
  void draw(Size size, Random &random, Steps &steps) const;
};

} // namespace instruction

using PolicyInstructions =
    std::tuple<instruction::TimmRandAugment, instruction::TorchvisionRandAugment,
               instruction::TrivialAugment>;

} // namespace tonearm
