// Resizes the image.
#pragma once

#include <cmath>

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Resize {
  Size size;
  Method method;

  // TensorFlow's methods make floats even where the size stays the same.
  bool changes(Size input) const { return size != input || is_tensorflows(method); }
  static constexpr bool is_geometric = true;
  Size size_after(Size) const { return size; }
  Rect source_window(Size input, Rect wanted) const {
    const Rect source = resize_source({input, size, method}, wanted);
    // Pillow's filters go across first, into an image with the old height and the new width.
    if (is_antialiased(method))
      require_within_limit({source.height, wanted.width});
    return source;
  }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &regions) const {
    // Interpolating floats commutes with a tone change. Rounding to bytes does not.
    if (is_antialiased(method) && canvas.pixels().depth == Depth::uint8)
      canvas.toned_pixels();
    canvas.replace(canvas.resizer().run(canvas.pixels(), {regions.input, size, method},
                                        regions.wanted, canvas.spare()));
    canvas.set_area(regions.wanted);
  }
  Move move(Size input) const {
    Matrix backward =
        Matrix::scale(double(input.width) / size.width, double(input.height) / size.height);
    // TensorFlow 1 lines up the centres of the first pixels, and the others their corners.
    if (method == Method::tf1)
      backward = Matrix::shift(-0.5, -0.5).then(backward).then(Matrix::shift(0.5, 0.5));
    return {backward.inverse(), backward, Border::same};
  }
  void for_pair(const PairScale &scale, auto &steps) const {
    steps.push_back(Resize{scale.of(size), method});
  }
  Description describe() const {
    return description("resize", size.height, size.width, int(method));
  }
};

} // namespace step

namespace instruction {

inline void require_enlargeable(Size size, double factor) {
  if (std::max(size.height, size.width) * factor > double(limits::image_pixels))
    throw UnsupportedRecord(FailureKind::misfit,
                            "the image is " + describe(size) + ", too long to enlarge");
}

// Truncated, as torchvision does.
inline Size scaled(Size size, double factor) {
  require_enlargeable(size, factor);
  return {std::max(int(size.height * factor), 1), std::max(int(size.width * factor), 1)};
}

inline double fitting_factor(Size size, Size within) {
  return std::min(double(within.height) / size.height, double(within.width) / size.width);
}

// The largest size with the same aspect ratio that fits, to the nearest pixel.
inline Size fitted(Size size, Size within) {
  const double factor = fitting_factor(size, within);
  const auto side = [&](int length) { return std::max(int(std::nearbyint(length * factor)), 1); };
  return {side(size.height), side(size.width)};
}

struct FixedResize {
  static constexpr auto name = "resize";
  step::Resize resize;

  explicit FixedResize(Arguments &given)
      : resize{given.size("size"), given.take<Method>("method")} {}
  void draw(Size size, Random &, auto &steps) const {
    if (resize.changes(size))
      steps.push_back(resize);
  }
};

// torchvision truncates the longer side, and TF-Slim rounds it in float32.
struct ResizeShorter {
  static constexpr auto name = "resize_shorter";
  Interval sides;
  Method method;
  // Zero for no bound.
  int max_side;

  explicit ResizeShorter(Arguments &given)
      : sides(given.interval("side")), method(given.take<Method>("method")),
        max_side(given.has("max_side") ? given.integer("max_side") : 0) {}
  void draw(Size size, Random &random, auto &steps) const {
    const int wanted = sides.draw_integer(random);
    const int shorter = std::min(size.height, size.width);
    const auto resized = [&](int side) {
      const double result = !is_tensorflows(method)
                                ? double(wanted) * side / shorter
                                : std::nearbyint(float(side) * (float(wanted) / float(shorter)));
      if (result > double(limits::image_pixels))
        throw UnsupportedRecord(FailureKind::misfit,
                                "the image is " + describe(size) +
                                    ", too long to resize by its shorter side");
      return int(result);
    };
    Size output{resized(size.height), resized(size.width)};
    if (const int64_t longer = std::max(output.height, output.width);
        max_side && longer > max_side) {
      const auto bounded = [&](int64_t side) { return std::max(int(max_side * side / longer), 1); };
      output = {bounded(output.height), bounded(output.width)};
    }
    if (const step::Resize resize{output, method}; resize.changes(size))
      steps.push_back(resize);
  }
};

struct ResizeLonger {
  static constexpr auto name = "resize_longer";
  Interval sides;
  Method method;

  explicit ResizeLonger(Arguments &given)
      : sides(given.interval("side")), method(given.take<Method>("method")) {}
  void draw(Size size, Random &random, auto &steps) const {
    const int side = sides.draw_integer(random);
    if (const step::Resize resize{fitted(size, {side, side}), method}; resize.changes(size))
      steps.push_back(resize);
  }
};

struct ScaleJitter {
  static constexpr auto name = "scale_jitter";
  Size target;
  Interval factors;
  Method method;

  explicit ScaleJitter(Arguments &given)
      : target(given.size("size")), factors(given.interval("scale")),
        method(given.take<Method>("method")) {}
  void draw(Size size, Random &random, auto &steps) const {
    const double factor = fitting_factor(size, target) * factors.draw(random);
    if (const step::Resize resize{scaled(size, factor), method}; resize.changes(size))
      steps.push_back(resize);
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Resize> {
  using List = std::tuple<instruction::FixedResize, instruction::ResizeShorter,
                          instruction::ResizeLonger, instruction::ScaleJitter>;
};

} // namespace tonearm
