// Resizes the picture.
#pragma once

#include <cmath>

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

struct Resize {
  Size size;
  Method method;

  // TensorFlow's methods make floats even where the size stays the same.
  bool changes(Size input) const { return size != input || !is_antialiased(method); }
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
      canvas.settle();
    canvas.replace(canvas.resizer().run(canvas.pixels(), {regions.input, size, method},
                                        regions.wanted, canvas.spare()));
    canvas.set_area(regions.wanted);
  }
  Description describe() const {
    return description("resize", size.height, size.width, int(method));
  }
};

} // namespace step

namespace instruction {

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

  explicit ResizeShorter(Arguments &given)
      : sides(given.interval("side")), method(given.take<Method>("method")) {}
  void draw(Size size, Random &random, auto &steps) const {
    const int wanted = sides.draw_integer(random);
    const int shorter = std::min(size.height, size.width);
    const auto scaled = [&](int side) {
      const double result = is_antialiased(method)
                                ? double(wanted) * side / shorter
                                : std::nearbyint(float(side) * (float(wanted) / float(shorter)));
      if (result > double(limits::image_pixels))
        throw Refusal(FailureKind::misfit, "the image is " + describe(size) +
                                               ", too long to resize by its shorter side");
      return int(result);
    };
    const step::Resize resize{{scaled(size.height), scaled(size.width)}, method};
    if (resize.changes(size))
      steps.push_back(resize);
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Resize> {
  using List = std::tuple<instruction::FixedResize, instruction::ResizeShorter>;
};

} // namespace tonearm
