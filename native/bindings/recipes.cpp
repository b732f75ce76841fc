#include <cmath>

#include "bindings/common.hpp"
#include "recipes/plan.hpp"

namespace tonearm {
namespace {

using Instruction = std::tuple<std::string, std::vector<double>, double, uint64_t>;
using Drawn = std::pair<std::string, std::vector<double>>;

std::vector<Op> to_ops(const std::vector<Instruction> &instructions) {
  std::vector<Op> ops;
  for (const auto &[name, arguments, probability, stream] : instructions)
    ops.push_back({find_op(name), arguments, probability, stream});
  return ops;
}

template <typename... Numbers> Drawn drawn(const char *name, Numbers... numbers) {
  return {name, {double(numbers)...}};
}

Drawn to_drawn(step::Crop crop) {
  return drawn("crop", crop.window.top, crop.window.left, crop.window.height, crop.window.width);
}
Drawn to_drawn(step::Resize resize) {
  return drawn("resize", resize.size.height, resize.size.width, int(resize.method));
}
Drawn to_drawn(step::Mirror) { return drawn("mirror"); }
Drawn to_drawn(step::Affine affine) {
  const auto &[scale, shift, channels] = affine;
  return drawn("affine", scale[0], scale[1], scale[2], shift[0], shift[1], shift[2]);
}
Drawn to_drawn(step::Contrast contrast) { return drawn("contrast", contrast.factor); }
Drawn to_drawn(step::Saturation saturation) { return drawn("saturation", saturation.factor); }
Drawn to_drawn(step::Hue hue) { return drawn("hue", hue.turn); }
Drawn to_drawn(step::Clip clip) { return drawn("clip", clip.low, clip.high); }
Drawn to_drawn(step::Standardize) { return drawn("standardize"); }
Drawn to_drawn(step::Orient orient) { return drawn("orient", orient.orientation); }
Drawn to_drawn(step::Enhance change) { return drawn("enhance", int(change.kind), change.amount); }
Drawn to_drawn(const step::Warp &warp) {
  const auto [a, b, c, d, e, f] = warp.matrix;
  return drawn("warp", a, b, c, d, e, f, warp.bilinear, warp.fill[0], warp.fill[1], warp.fill[2]);
}
Drawn to_drawn(step::Blur blur) { return drawn("blur", blur.radius, blur.sigma); }
Drawn to_drawn(const step::Erase &erase) {
  const auto [top, left, height, width] = erase.box;
  return drawn("erase", top, left, height, width, erase.noise ? NAN : erase.value);
}

// Lets the drawing of parameters be tested apart from applying them.
std::vector<Drawn> draw(const Plan &plan, int height, int width, uint64_t sample_key) {
  std::vector<Step> steps;
  draw_steps(plan.runs.at(0), {height, width}, sample_key, steps);
  std::vector<Drawn> result;
  for (const Step &step : steps)
    result.push_back(std::visit([](const auto &known) { return to_drawn(known); }, step));
  return result;
}

} // namespace

void bind_recipes(nb::module_ &module) {
  nb::class_<Plan>(module, "Plan")
      .def(
          "__init__",
          [](Plan *self, const std::vector<std::vector<Instruction>> &runs, int channels,
             bool fast_dct, bool exif, bool reduce, int display_method, bool fused,
             int first_function, std::optional<Depth> cast) {
            Plan plan{{},
                      {channels, fast_dct, exif, reduce},
                      first_function,
                      {},
                      Method(display_method),
                      fused};
            if (cast)
              plan.cast = *cast;
            for (const auto &run : runs)
              plan.runs.push_back(to_ops(run));
            new (self) Plan(std::move(plan));
          },
          "runs"_a, "channels"_a, "fast_dct"_a, "exif"_a, "reduce"_a, "display_method"_a, "fused"_a,
          "first_function"_a = 0, "cast"_a = nb::none())
      .def("draw", draw);
}

} // namespace tonearm
