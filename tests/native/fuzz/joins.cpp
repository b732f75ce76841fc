// A byte that chooses the joins and the targets, one that seeds everything else, then an Example
// that is both the sample and each of its partners.
#include "loading/worker.hpp"
#include "target.hpp"

namespace tonearm {
namespace {

Arguments::Value range(double low, double high) { return std::vector{low, high}; }

std::vector<Instruction> any_run(Random &random) {
  const auto at_times = [&](const std::string &name, Arguments::ByName arguments) {
    return make_instruction(name, std::move(arguments), 0.4, random.bits());
  };
  const auto size = range(random.integer(1, 20), random.integer(1, 20));
  return {
      at_times("flip", {}), at_times("quarter_turns", {{"turns", range(0, 3)}}),
      at_times("cover", {{"size", size}, {"method", Method::bilinear}, {"random", true}}),
      at_times("hsv_jitter",
               {{"hue", range(-0.5, 0.5)}, {"saturation", range(0, 3)}, {"value", range(0, 3)}})};
}

Join any_mosaic(Random &random) {
  return make_join("mosaic", {{"size", range(random.integer(1, 30), random.integer(1, 30))},
                              {"scale", range(0.01, random.integer(0, 3) ? 2 : 100)},
                              {"translate", random.uniform()},
                              {"method", Method(random.integer(0, 4))},
                              {"fill", std::vector{114.0}},
                              {"min_visible", random.uniform(0, 0.2)},
                              {"min_size", random.uniform()}});
}

RenderPlan plan_for(int choice, Random &random) {
  RenderPlan plan;
  if (choice & 1)
    plan.joins.emplace_back(any_mosaic(random));
  if (choice & 2)
    plan.joins.emplace_back(join::CopyPaste{random.uniform()});
  if (choice & 4)
    plan.joins.emplace_back(join::Mixup{random.integer(0, 1) ? 0.001 : 32});
  plan.runs.resize(plan.joins.size() + 1);
  for (auto &run : plan.runs)
    run = any_run(random);
  return plan;
}

std::vector<TargetLayout> targets_for(int choice) {
  MaskLayout masks;
  masks.key = "masks";
  masks.raw = true;
  ObjectsLayout objects{{{{"boxes"}}}, {}, {}, 0, 0, 50, 50};
  if (choice & 8)
    objects.masks = masks;
  if (choice & 16)
    objects.keypoints = PointLayout{{{"points"}}, 2, true, false, {1, 0}};
  masks.key = "mask";
  masks.wide = choice & 32;
  // A class mask cannot be blended.
  return choice & 4 ? std::vector<TargetLayout>{objects}
                    : std::vector<TargetLayout>{objects, masks};
}

void require_valid(const MovedTarget &moved, Size size) {
  const size_t count = moved.kept.size(), area = size_t(size.height) * size.width;
  if (moved.pixel_bytes)
    sum_of(Image::packed({{1, int(moved.pixel_bytes)}, 1}, moved.pixels.get()));
  if (!moved.holds_objects())
    return require(moved.pixel_bytes == area * (moved.pixels_depth ? 1 : 4));
  require(moved.boxes.size() == 4 * count && std::ranges::is_sorted(moved.kept));
  require(!moved.pixels || moved.pixel_bytes == count * area);
  require(moved.points.size() == (moved.has_keypoints() ? 6 * count : 0));
  for (size_t object = 0; object < count; ++object) {
    const Box box = moved.box(object);
    require(box.x0 <= box.x1 && box.y0 <= box.y1 &&
            size_t(moved.kept[object]) < moved.stored_count);
  }
}

} // namespace

void examine(Bytes input) {
  if (input.size() < 2)
    return;
  Buffer payload;
  const size_t size = input.size() - 2;
  Example example;
  example.parse(
      {static_cast<uint8_t *>(std::memcpy(payload.reserve(size), input.data() + 2, size)), size});

  Random random(hash_of(input[0], input[1], size));
  const Table table;
  const Layout layout{"image", "", true, {}, {{{"h"}, {"w"}, {"c"}}}};
  Job job{table, {{1, layout}}, {{plan_for(input[0], random)}}, {}, {}, {}, {}};
  for (const TargetLayout &target : targets_for(input[0]))
    job.targets.push_back({target});
  job.views[0].is_traced = true;
  for (size_t target = 0; target < job.targets.size(); ++target)
    job.views[0].targets.push_back(target);

  Batch batch(job, {{0, random.bits(), nullptr, &example, nullptr}});
  std::vector<int64_t> partners(piece_count(job.views[0].plan.joins) - 1);
  for (int64_t &partner : partners)
    partner = random.integer(0, 7) ? 0 : -1;
  batch.add_pieces(job, partners);
  NoCallbacks callbacks;
  Worker(job, nullptr, callbacks).fill(batch, 0);
  if (batch.slots[0].error)
    std::rethrow_exception(batch.slots[0].error);
  const Shape shape = batch.buffers[0].shape();
  sum_of(Image::packed(shape, batch.buffers[0].memory().get()));
  for (const MovedTarget &moved : batch.traced[0][0].targets)
    require_valid(moved, shape.size);
}

} // namespace tonearm
