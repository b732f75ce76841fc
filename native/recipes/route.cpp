#include "recipes/route.hpp"

#include <bit>

namespace tonearm {
namespace {

int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

int largest_reduction(std::span<const Step> steps, Size size) {
  for (const Step &step : steps) {
    if (const auto *resize = std::get_if<step::Resize>(&step)) {
      // Averaging blocks of pixels is what the nearest pixel is chosen to avoid.
      if (resize->method == Method::nearest)
        break;
      const int spare =
          std::min(size.height / resize->size.height, size.width / resize->size.width);
      return int(std::bit_floor(unsigned(std::clamp(spare, 1, 8))));
    }
    if (!std::visit([&](const auto &known) { return known.allows_reduction(size); }, step))
      break;
    size = size_after(step, size);
  }
  return 1;
}

} // namespace

void Stage::run(Canvas &canvas) const {
  canvas.narrow_to(regions.from);
  std::visit([&](const auto &known) { known.apply(canvas, regions); }, step);
}

Rect find_route(std::span<const Step> steps, Size source, bool narrow, std::vector<Stage> &stages) {
  stages.clear();
  Size size = source;
  for (const Step &step : steps) {
    stages.push_back({step, {size, {}, {}}});
    size = size_after(step, size);
  }
  Rect wanted = Rect::whole(size);
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    require_within_limit(wanted.size());
    Regions &regions = stage->regions;
    regions.wanted = wanted;
    regions.from = std::visit(
        [&](const auto &known) { return known.source_window(regions.input, wanted); }, stage->step);
    wanted = narrow ? regions.from : Rect::whole(regions.input);
  }
  return wanted;
}

int reduce_source(std::span<Step> steps, Size &source) {
  const int reduction = largest_reduction(steps, source);
  if (reduction == 1)
    return 1;
  Size size = source = {divide_up(source.height, reduction), divide_up(source.width, reduction)};
  for (Step &step : steps) {
    if (std::holds_alternative<step::Resize>(step))
      break;
    // Of the steps that allow a reduction, only a crop holds positions in pixels.
    if (auto *crop = std::get_if<step::Crop>(&step))
      *crop = crop->reduced(reduction, size);
    size = size_after(step, size);
  }
  return reduction;
}

} // namespace tonearm
