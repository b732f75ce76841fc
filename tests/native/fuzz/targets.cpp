// A byte that chooses how targets are stored, one that seeds a recipe's draws, then an Example.
#include "target.hpp"
#include "targets/movers.hpp"

namespace tonearm {
namespace {

Instruction at_times(const std::string &name, Arguments::ByName arguments) {
  return make_instruction(name, std::move(arguments), 0.5, name.size());
}

Arguments::Value range(double low, double high) { return std::vector{low, high}; }

RenderPlan geometric_plan() {
  const std::vector<double> black{0};
  RenderPlan plan;
  plan.runs[0] = {
      at_times("zoom_out", {{"scale", range(1, 3)}, {"fill", black}}),
      at_times("iou_crop", {{"scale", range(0.3, 1)},
                            {"ratio", range(0.5, 2)},
                            {"min_ious", range(0, 0.5)},
                            {"trials", 4.0}}),
      at_times("flip", {}),
      at_times("quarter_turns", {{"turns", range(0, 3)}}),
      at_times("warp", {{"degrees", range(-90, 90)},
                        {"scale", range(0.5, 2)},
                        {"shift_x", range(0, 0)},
                        {"shift_y", range(0, 0)},
                        {"shear_x", range(-20, 20)},
                        {"shear_y", range(0, 0)},
                        {"method", Sampling::bilinear},
                        {"fill", black}}),
      at_times("resize", {{"size", range(5, 11)}, {"method", Method::bilinear}}),
  };
  return plan;
}

std::vector<TargetLayout> layouts_for(int choice) {
  const bool first = choice & 1, second = choice & 2, raw = choice & 4;
  const Wrapping wrapping = Wrapping(choice / 8 % 3);
  const Number number = Number(choice / 24 % 10);
  const NumberSource four{{"x0", "y0", "x1", "y1"}, wrapping, number, true};
  const BoxLayout boxes{first ? four : NumberSource{{"boxes"}, wrapping, number},
                        BoxFormat(choice / 2 % 4)};
  const PointLayout points{{{"points"}, wrapping, number}, 2, first, second, {1, 0}};
  const MaskLayout masks{"masks", raw, {number}, wrapping, {}, 0, false, second ? 0.5 : 1};
  MaskLayout mask = masks;
  mask.key = "mask";
  mask.wide = first;
  if (choice >= 240)
    mask.colours = {{0, 0}, {0x010101, 1}};
  const Layout pair{"pair", "format", true, {number}, {{{"h"}, {"w"}, {"c"}}}, wrapping};
  return {ObjectsLayout{boxes, masks, points, 0.1, 0.5, 50, 50},
          ObjectsLayout{boxes, {}, {}, 0, 0, 50, 50}, mask, points, PairLayout{pair}};
}

void require_sound(const MovedTarget &moved, const Trace &trace) {
  require(moved.boxes.size() == 4 * moved.kept.size());
  for (size_t at = 0; at < moved.boxes.size(); at += 4) {
    const float *box = &moved.boxes[at];
    require(box[0] <= box[2] && box[1] <= box[3]);
    require(size_t(moved.kept[at / 4]) < moved.stored_count);
  }
  if (moved.pixel_bytes)
    sum_of(Image::packed({{1, int(moved.pixel_bytes)}, 1}, moved.pixels.get()));
  if (moved.stored_count && moved.pixels)
    require(moved.pixel_bytes == moved.kept.size() * trace.size().height * trace.size().width);
}

} // namespace

void examine(Bytes choices) {
  if (choices.size() < 2)
    return;
  Buffer payload, pixels, scratch;
  const size_t size = choices.size() - 2;
  Example example;
  example.parse(
      {static_cast<uint8_t *>(std::memcpy(payload.reserve(size), choices.data() + 2, size)), size});

  NoCallbacks callbacks;
  static const RenderPlan plan = geometric_plan();
  InputImage input(plan.decode, callbacks);
  input.open_decoded(Image::in(pixels, {{4, 6}, 3}), 1);
  for (const TargetLayout &layout : layouts_for(choices[0])) {
    // One bad target must not hide the others.
    try {
      const auto *objects = std::get_if<ObjectsLayout>(&layout);
      const auto boxes =
          objects ? read_boxes(objects->boxes, example, input.size(), scratch) : std::vector<Box>{};
      Renderer renderer(plan);
      renderer.prepare(input, choices[1], {boxes});
      SampleGeometry geometry;
      geometry.begin(input, renderer, 1);
      const auto mover = mover_for(layout, plan.decode, callbacks);
      mover->read(example, input);
      require_sound(mover->move(geometry), geometry.trace());
    } catch (const Failure &) {
    }
  }
}

} // namespace tonearm
