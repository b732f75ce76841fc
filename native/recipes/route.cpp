#include "recipes/route.hpp"

#include "recipes/enhance.hpp"
#include "recipes/resize.hpp"

namespace tonearm {
namespace {

Rect source_of(const Step &step, Size input, Rect wanted) {
  if (const auto *crop = std::get_if<step::Crop>(&step)) {
    const Rect inside =
        wanted.moved(crop->window.top, crop->window.left).overlap(Rect::whole(input));
    // A window of nothing but padding still needs a pixel, to learn its channels and depth.
    return inside.empty() ? Rect{0, 0, 1, 1} : inside;
  }
  if (const auto *resize = std::get_if<step::Resize>(&step))
    return resize_source(*resize, input, wanted);
  if (std::holds_alternative<step::Mirror>(step))
    return {wanted.top, input.width - wanted.right(), wanted.height, wanted.width};
  const auto *enhance = std::get_if<step::Enhance>(&step);
  const bool is_pointwise =
      enhance ? !needs_whole(enhance->kind)
              : is_one_of<step::Affine, step::Saturation, step::Hue, step::Clip>(step);
  return is_pointwise ? wanted : Rect::whole(input);
}

void require_within_limit(Size size) {
  if (int64_t(size.height) * size.width > limits::image_pixels)
    throw Refusal(FailureKind::misfit, "the recipe makes a " + describe(size) + " image, " +
                                           limits::over_image_pixels());
}

int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

int largest_reduction(std::span<const Step> steps, Size size) {
  for (const Step &step : steps) {
    if (const auto *resize = std::get_if<step::Resize>(&step)) {
      const int spare =
          std::min(size.height / resize->size.height, size.width / resize->size.width);
      return int(std::bit_floor(unsigned(std::clamp(spare, 1, 8))));
    }
    const auto *crop = std::get_if<step::Crop>(&step);
    if (crop && crop->window.overlap(Rect::whole(size)) != crop->window)
      break;
    // These measure in pixels, and so would act more strongly on a smaller picture.
    const auto *enhance = std::get_if<step::Enhance>(&step);
    if (is_one_of<step::Warp, step::Blur, step::Erase>(step) ||
        (enhance && enhance->kind == step::Enhance::Kind::sharpness))
      break;
    size = size_after(step, size);
  }
  return 1;
}

} // namespace

Rect find_route(std::span<const Step> steps, Size source, bool narrow, std::vector<Stage> &stages) {
  stages.clear();
  Size size = source;
  for (const Step &step : steps) {
    stages.push_back({step, size, {}, {}});
    size = size_after(step, size);
  }
  Rect wanted = Rect::whole(size);
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    require_within_limit(wanted.size());
    stage->wanted = wanted;
    stage->from = source_of(stage->step, stage->input, wanted);
    // Pillow's filters go across first, into an image with the old height and the new width.
    const auto *resize = std::get_if<step::Resize>(&stage->step);
    if (resize && is_antialiased(resize->method))
      require_within_limit({stage->from.height, wanted.width});
    wanted = narrow ? stage->from : Rect::whole(stage->input);
  }
  return wanted;
}

int reduce_source(std::span<Step> steps, Size &source) {
  const int reduction = largest_reduction(steps, source);
  if (reduction == 1)
    return 1;
  Size size = source = {divide_up(source.height, reduction), divide_up(source.width, reduction)};
  const auto shrink = [&](int length) { return (length + reduction / 2) / reduction; };
  for (Step &step : steps) {
    if (std::holds_alternative<step::Resize>(step))
      break;
    if (auto *crop = std::get_if<step::Crop>(&step)) {
      const Rect full = crop->window;
      const int height = std::min(shrink(full.height), size.height);
      const int width = std::min(shrink(full.width), size.width);
      crop->window = {std::min(shrink(full.top), size.height - height),
                      std::min(shrink(full.left), size.width - width), height, width};
    }
    size = size_after(step, size);
  }
  return reduction;
}

} // namespace tonearm
