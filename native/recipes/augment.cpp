// The order of each op's arguments is set in tonearm/_recipes/lowering.py.
#include "recipes/augment.hpp"

#include <cmath>
#include <map>
#include <numbers>

#include "base/random.hpp"

namespace tonearm {
namespace {

using Kind = step::Enhance::Kind;
using Matrix = std::array<double, 6>;

double between(const Op &op, size_t i, Random &random) {
  return random.uniform(op.arguments.at(i), op.arguments.at(i + 1));
}
double either_sign(double amount, Random &random) {
  return random.uniform() < 0.5 ? -amount : amount;
}
double radians(double degrees) { return degrees * std::numbers::pi / 180; }

// Each op that warps ends with the same arguments: whether it blends, and the fill.
step::Warp warp_by(const Matrix &matrix, const Op &op) {
  const auto last = std::span(op.arguments).last(1 + max_channels);
  return {matrix, last[0] != 0, {float(last[1]), float(last[2]), float(last[3]), float(last[4])}};
}

// Undoes torchvision's affine: shear, turn clockwise and scale about the centre, then shift.
Matrix inverse_of(Size size, double turn, double shear_x, double shear_y, double scale,
                  double shift_x, double shift_y) {
  const double cosine = std::cos(turn - shear_y) / std::cos(shear_y);
  const double sine = std::sin(turn - shear_y) / std::cos(shear_y);
  const double a = (std::cos(turn) - sine * std::tan(shear_x)) / scale, d = -sine / scale;
  const double b = (std::sin(turn) + cosine * std::tan(shear_x)) / scale, e = cosine / scale;
  const double centre_x = size.width / 2.0, centre_y = size.height / 2.0;
  const double x = centre_x + shift_x, y = centre_y + shift_y;
  return {a, b, centre_x - a * x - b * y, d, e, centre_y - d * x - e * y};
}

Matrix anticlockwise(Size size, double degrees) {
  return inverse_of(size, -radians(degrees), 0, 0, 1, 0, 0);
}

void affine(const Op &op, Size size, Random &random, Steps &steps) {
  const double turn = radians(between(op, 0, random));
  const double shift_x = std::nearbyint(between(op, 2, random) * size.width);
  const double shift_y = std::nearbyint(between(op, 4, random) * size.height);
  const double scale = between(op, 6, random), shear_x = radians(between(op, 8, random));
  const double shear_y = radians(between(op, 10, random));
  steps.push_back(warp_by(inverse_of(size, turn, shear_x, shear_y, scale, shift_x, shift_y), op));
}

void vertical_flip(const Op &, Size, Random &, Steps &steps) { steps.push_back(step::Orient{4}); }

void quarter_turns(const Op &op, Size, Random &random, Steps &steps) {
  constexpr int orientations[] = {1, 8, 3, 6};
  if (const int turns = random.integer(int(op.arguments.at(0)), int(op.arguments.at(1))))
    steps.push_back(step::Orient{orientations[turns & 3]});
}

void color_jitter(const Op &op, Size, Random &random, Steps &steps) {
  std::array order{Kind::brightness, Kind::contrast, Kind::colour, Kind::hue};
  for (int i = 3; i > 0; --i)
    std::swap(order[i], order[random.integer(0, i)]);
  for (const Kind kind : order)
    if (const double amount = between(op, 2 * size_t(kind), random); amount != (kind != Kind::hue))
      steps.push_back(step::Enhance{kind, amount});
}

void grayscale(const Op &, Size, Random &, Steps &steps) {
  steps.push_back(step::Enhance{Kind::colour, 0});
}

void solarize(const Op &op, Size, Random &, Steps &steps) {
  steps.push_back(step::Enhance{Kind::solarize, op.arguments.at(0)});
}

void gaussian_blur(const Op &op, Size, Random &random, Steps &steps) {
  steps.push_back(step::Blur{int(op.arguments.at(0)) / 2, between(op, 1, random)});
}

void random_erasing(const Op &op, Size size, Random &random, Steps &steps) {
  const auto &given = op.arguments;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = between(op, 0, random) * size.height * size.width;
    const double aspect = std::exp(random.uniform(std::log(given.at(2)), std::log(given.at(3))));
    const int height = int(std::nearbyint(std::sqrt(area * aspect)));
    const int width = int(std::nearbyint(std::sqrt(area / aspect)));
    if (height < size.height && width < size.width) {
      const int top = random.integer(0, size.height - height);
      const Rect box{top, random.integer(0, size.width - width), height, width};
      const auto noise = given.at(4) != 0 ? std::optional(random.bits()) : std::nullopt;
      steps.push_back(step::Erase{box, float(given.at(5)), noise});
      return;
    }
  }
}

// What the policies choose from. torchvision's end before `invert`, and timm's have no `identity`.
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

Step step_for(Choice choice, const Strength &strength, const Op &op, Size size, Random &random) {
  const double sign = either_sign(1, random), factor = 1 + sign * strength.factor;
  switch (choice) {
  case Choice::shear_x:
    return warp_by({1, sign * strength.shear, 0, 0, 1, 0}, op);
  case Choice::shear_y:
    return warp_by({1, 0, 0, sign * strength.shear, 1, 0}, op);
  case Choice::shift_x:
    return warp_by({1, 0, sign * strength.shift_x, 0, 1, 0}, op);
  case Choice::shift_y:
    return warp_by({1, 0, 0, 0, 1, sign * strength.shift_y}, op);
  case Choice::rotate:
    return warp_by(anticlockwise(size, sign * strength.degrees), op);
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

double normal(Random &random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(random.uniform(0, 2 * std::numbers::pi));
}

// "rand-mM-nN-mstdS-inc1": each chosen op is applied half the time, at a level from 0 to 10.
void timm_rand_augment(const Op &op, Size size, Random &random, Steps &steps) {
  for (int count = 0; count < op.arguments.at(0); ++count) {
    const Choice choice{random.integer(int(Choice::shear_x), int(Choice::lift_shadows))};
    if (random.uniform() >= 0.5)
      continue;
    const double level =
        std::clamp(op.arguments.at(1) + op.arguments.at(2) * normal(random), 0.0, 10.0) / 10;
    const Strength strength{0.3 * level,
                            0.45 * level * size.width,
                            0.45 * level * size.height,
                            30 * level,
                            0.9 * level,
                            4 - std::floor(4 * level),
                            256 - std::floor(256 * level),
                            std::floor(110 * level)};
    steps.push_back(step_for(choice, strength, op, size, random));
  }
}

// `widest` is the strength at the last of torchvision's 31 magnitudes. Its bits are those lost.
void torchvision_choice(const Strength &widest, double magnitude, const Op &op, Size size,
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
    steps.push_back(step_for(choice, strength, op, size, random));
}

void torchvision_rand_augment(const Op &op, Size size, Random &random, Steps &steps) {
  const Strength widest{0.3, 150.0 / 331 * size.width, 150.0 / 331 * size.height, 30, 0.9, 4, 0, 0};
  for (int count = 0; count < op.arguments.at(0); ++count)
    torchvision_choice(widest, op.arguments.at(1), op, size, random, steps);
}

void trivial_augment(const Op &op, Size size, Random &random, Steps &steps) {
  torchvision_choice({0.99, 32, 32, 135, 0.99, 6, 0, 0}, random.integer(0, 30), op, size, random,
                     steps);
}

} // namespace

Op::Draw find_augmentation(std::string_view name) {
  static const std::map<std::string_view, Op::Draw> by_name = {
      {"vertical_flip", vertical_flip},
      {"quarter_turns", quarter_turns},
      {"warp", affine},
      {"color_jitter", color_jitter},
      {"grayscale", grayscale},
      {"solarize", solarize},
      {"gaussian_blur", gaussian_blur},
      {"random_erasing", random_erasing},
      {"timm_rand_augment", timm_rand_augment},
      {"torchvision_rand_augment", torchvision_rand_augment},
      {"trivial_augment", trivial_augment},
  };
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

} // namespace tonearm
