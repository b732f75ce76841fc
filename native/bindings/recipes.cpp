#include <nanobind/stl/variant.h>

#include "bindings/common.hpp"
#include "recipes/plan.hpp"

namespace tonearm {
namespace {

// An instruction as Python gives it: its name, arguments, probability, stream and `is_for_pairs`.
using GivenInstruction = std::tuple<std::string, Arguments::ByName, double, uint64_t, bool>;

std::vector<Instruction> parse_run(const std::vector<GivenInstruction> &run) {
  std::vector<Instruction> instructions;
  for (const auto &[name, arguments, probability, stream, is_for_pairs] : run) {
    instructions.push_back(make_instruction(name, arguments, probability, stream));
    instructions.back().is_for_pairs = is_for_pairs;
  }
  return instructions;
}

using GivenJoin = std::pair<std::string, Arguments::ByName>;

std::vector<Join> parse_joins(const std::vector<GivenJoin> &given, size_t runs) {
  if (given.size() + 1 != runs)
    throw std::invalid_argument("there must be one join between each two runs");
  std::vector<Join> joins;
  for (const auto &[name, arguments] : given) {
    if (name == "mosaic" && !joins.empty())
      throw std::invalid_argument("a mosaic must be the first join");
    joins.push_back(make_join(name, arguments));
  }
  return joins;
}

// Lets the drawing of parameters be tested apart from applying them.
std::vector<Description> draw(const RenderPlan &plan, int height, int width, uint64_t sample_key) {
  std::vector<Step> steps;
  draw_steps(plan.runs.at(0), {height, width}, sample_key, steps);
  std::vector<Description> result;
  for (const Step &step : steps)
    result.push_back(std::visit([](const auto &known) { return known.describe(); }, step));
  return result;
}

} // namespace

void bind_recipes(nb::module_ &module) {
  // These members have the names that users write, so that Python can look them up.
  nb::enum_<Method>(module, "Method")
      .value("bilinear", Method::bilinear)
      .value("bicubic", Method::bicubic)
      .value("tf1", Method::tf1)
      .value("tf2", Method::tf2)
      .value("nearest", Method::nearest);
  nb::enum_<Sampling>(module, "Sampling")
      .value("nearest", Sampling::nearest)
      .value("bilinear", Sampling::bilinear);

  nb::class_<RenderPlan>(module, "RenderPlan")
      .def(
          "__init__",
          [](RenderPlan *self, const std::vector<std::vector<GivenInstruction>> &runs, int channels,
             bool fast_dct, bool exif, bool reduce, Method display_method, bool fused,
             bool drops_empty_boxes, int first_function, std::optional<Depth> cast,
             const std::vector<GivenJoin> &joins) {
            RenderPlan plan{{},
                            {channels, fast_dct, exif, reduce},
                            first_function,
                            {},
                            display_method,
                            fused,
                            drops_empty_boxes};
            if (cast)
              plan.cast = *cast;
            for (const auto &run : runs)
              plan.runs.push_back(parse_run(run));
            plan.joins = parse_joins(joins, runs.size());
            new (self) RenderPlan(std::move(plan));
          },
          "runs"_a, "channels"_a, "fast_dct"_a, "exif"_a, "reduce"_a, "display_method"_a, "fused"_a,
          "drops_empty_boxes"_a, "first_function"_a = 0, "cast"_a = nb::none(),
          "joins"_a = nb::tuple())
      .def("draw", draw);
}

} // namespace tonearm
