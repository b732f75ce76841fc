#include "recipes/policies.hpp"

namespace tonearm::instruction {
namespace {

using Kind = step::Enhance::Kind;

double either_sign(double amount, Random &random) {
  return random.uniform() < 0.5 ? -amount : amount;
}

step::Warp::Coefficients anticlockwise(Size size, double degrees) {
  return inverse_of(size, -radians(degrees), 0, 0, 1, 0, 0);
}

// torchvision chooses from `identity` to `equalize`, and timm from `shear_x` to `lift_shadows`.
enum class Choice {
  identity,
  shear_x,
  shear_y,
  shift_x,
  shift_y,
  rotate,
  brightness,
  colour,
  contrast,
  sharpness,
  posterize,
  solarize,
  autocontrast,
  equalize,
  invert,
  lift_shadows
};

struct Strength {
  double shear, shift_x, shift_y, degrees, factor, bits, threshold, lift;
};

Step step_for(Choice choice, const Strength &strength, const WarpStyle &style, Size size,
              Random &random) {
  const double sign = either_sign(1, random), factor = 1 + sign * strength.factor;
  switch (choice) {
  case Choice::shear_x:
    return style.warp({1, sign * strength.shear, 0, 0, 1, 0});
  case Choice::shear_y:
    return style.warp({1, 0, 0, sign * strength.shear, 1, 0});
  case Choice::shift_x:
    return style.warp({1, 0, sign * strength.shift_x, 0, 1, 0});
  case Choice::shift_y:
    return style.warp({1, 0, 0, 0, 1, sign * strength.shift_y});
  case Choice::rotate:
    return style.warp(anticlockwise(size, sign * strength.degrees));
  case Choice::brightness:
    return step::Enhance{Kind::brightness, factor};
  case Choice::colour:
    return step::Enhance{Kind::colour, factor};
  case Choice::contrast:
    return step::Enhance{Kind::contrast, factor};
  case Choice::sharpness:
    return step::Enhance{Kind::sharpness, factor};
  case Choice::posterize:
    return step::Enhance{Kind::posterize, strength.bits};
  case Choice::solarize:
    return step::Enhance{Kind::solarize, strength.threshold};
  case Choice::autocontrast:
    return step::Enhance{Kind::autocontrast, 0};
  case Choice::equalize:
    return step::Enhance{Kind::equalize, 0};
  case Choice::invert:
    return step::Enhance{Kind::solarize, 0};
  default:
    return step::Enhance{Kind::lift_shadows, strength.lift};
  }
}

// `widest` is the strength at the last of torchvision's 31 magnitudes. Its `bits` is how many bits
// posterizing removes.
void torchvision_choice(const Strength &widest, double magnitude, const WarpStyle &style, Size size,
                        Random &random, Steps &steps) {
  const Choice choice{random.integer(int(Choice::identity), int(Choice::equalize))};
  const double level = magnitude / 30;
  const Strength strength{widest.shear * level,
                          std::floor(widest.shift_x * level),
                          std::floor(widest.shift_y * level),
                          widest.degrees * level,
                          widest.factor * level,
                          8 - std::nearbyint(magnitude / (30 / widest.bits)),
                          255 - 8.5 * magnitude,
                          0};
  if (choice != Choice::identity)
    steps.push_back(step_for(choice, strength, style, size, random));
}

} // namespace

void TimmRandAugment::draw(Size size, Random &random, Steps &steps) const {
  for (int count = 0; count < num_ops; ++count) {
    const Choice choice{random.integer(int(Choice::shear_x), int(Choice::lift_shadows))};
    if (random.uniform() >= 0.5)
      continue;
    const double level = std::clamp(magnitude + magnitude_std * normal(random), 0.0, 10.0) / 10;
    const Strength strength{0.3 * level,
                            0.45 * level * size.width,
                            0.45 * level * size.height,
                            30 * level,
                            0.9 * level,
                            4 - std::floor(4 * level),
                            256 - std::floor(256 * level),
                            std::floor(110 * level)};
    steps.push_back(step_for(choice, strength, style, size, random));
  }
}

void TorchvisionRandAugment::draw(Size size, Random &random, Steps &steps) const {
  const Strength widest{0.3, 150.0 / 331 * size.width, 150.0 / 331 * size.height, 30, 0.9, 4, 0, 0};
  for (int count = 0; count < num_ops; ++count)
    torchvision_choice(widest, magnitude, style, size, random, steps);
}

void TrivialAugment::draw(Size size, Random &random, Steps &steps) const {
  torchvision_choice({0.99, 32, 32, 135, 0.99, 6, 0, 0}, random.integer(0, 30), style, size, random,
                     steps);
}

} // namespace tonearm::instruction
