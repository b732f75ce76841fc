// A recipe's ops, and the steps that they become once their random parameters are drawn.
#pragma once

#include <array>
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

} // namespace step

using Step = std::variant<step::Crop, step::Resize, step::Mirror, step::Affine, step::Contrast,
                          step::Saturation, step::Hue, step::Clip, step::Standardize>;

inline Size size_after(const Step &step, Size before) {
  if (const auto *crop = std::get_if<step::Crop>(&step))
    return crop->window.size();
  if (const auto *resize = std::get_if<step::Resize>(&step))
    return resize->size;
  return before;
}

class Random;

struct Op {
  using Draw = Step (*)(const Op &, Size, Random &);

  Draw draw;
  // Already checked by the op's Python class.
  std::vector<double> arguments;
  double probability;
  // Keeps this op's random draws apart from those of the others.
  uint64_t stream;
};

Op::Draw find_op(std::string_view name);

// Appends the steps that `ops` take for one sample.
void draw_steps(std::span<const Op> ops, Size size, uint64_t sample_key, std::vector<Step> &steps);

} // namespace tonearm
