// A recipe's ops, and the steps that they become once their random parameters are drawn.
#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "base/image.hpp"

namespace tonearm {

// The first two are Pillow's antialiased filters, and the others TensorFlow's two bilinears.
enum class Method { bilinear, bicubic, tf1, tf2 };

inline bool is_antialiased(Method method) { return method <= Method::bicubic; }

using PerChannel = std::array<double, max_channels>;

namespace step {

// Where the window leaves the image, the result is zero.
struct Crop {
  Rect window;
};
struct Resize {
  Size size;
  Method method;
};
struct Mirror {};
struct Affine {
  PerChannel scale, shift;
  // How many channels the numbers are meant for, or zero if they suit any image.
  int channels = 0;
};
struct Contrast {
  double factor;
};
struct Saturation {
  float factor;
};
struct Hue {
  float turn;
};
struct Clip {
  float low, high;
};
struct Standardize {};
// As a viewer turns a picture that has this EXIF orientation.
struct Orient {
  int orientation;
};
struct Enhance {
  // The first four are in the order of color_jitter's arguments.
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
};
// The pixel at (x, y) comes from (a x + b y + c, d x + e y + f).
struct Warp {
  std::array<double, 6> matrix;
  bool bilinear;
  std::array<float, max_channels> fill;
};
struct Blur {
  int radius;
  double sigma;
};
struct Erase {
  Rect box;
  float value;
  // The key of the noise that is used in place of `value`.
  std::optional<uint64_t> noise;
};

} // namespace step

using Step = std::variant<step::Crop, step::Resize, step::Mirror, step::Affine, step::Contrast,
                          step::Saturation, step::Hue, step::Clip, step::Standardize, step::Orient,
                          step::Enhance, step::Warp, step::Blur, step::Erase>;
using Steps = std::vector<Step>;

template <typename... Kinds> bool is_one_of(const Step &step) {
  return (std::holds_alternative<Kinds>(step) || ...);
}

inline Size size_after(const Step &step, Size before) {
  if (const auto *crop = std::get_if<step::Crop>(&step))
    return crop->window.size();
  if (const auto *resize = std::get_if<step::Resize>(&step))
    return resize->size;
  const auto *orient = std::get_if<step::Orient>(&step);
  return orient && orient->orientation >= 5 ? Size{before.width, before.height} : before;
}

class Random;

struct Op {
  using Draw = void (*)(const Op &, Size, Random &, Steps &);

  Draw draw;
  // Already checked by the op's Python class.
  std::vector<double> arguments;
  double probability;
  // Keeps this op's random draws apart from those of the others.
  uint64_t stream;
};

Op::Draw find_op(std::string_view name);

// Appends the steps that `ops` take for one sample.
void draw_steps(std::span<const Op> ops, Size size, uint64_t sample_key, Steps &steps);

} // namespace tonearm
