// Draws each op's parameters. The order of the arguments is set in tonearm/_recipes/lowering.py.
#include <cmath>
#include <map>

#include "base/random.hpp"
#include "recipes/augment.hpp"
#include "recipes/boxes.hpp"
#include "recipes/steps.hpp"

namespace tonearm {
namespace {

int whole_at(const Op &op, size_t i) { return int(op.arguments.at(i)); }
Size size_at(const Op &op, size_t i) { return {whole_at(op, i), whole_at(op, i + 1)}; }
Method method_at(const Op &op, size_t i) { return Method(whole_at(op, i)); }
double amount(const Op &op, Random &random) {
  return random.uniform(op.arguments.at(0), op.arguments.at(1));
}
BoxLimits box_limits(const Op &op) {
  return {op.arguments.at(0), op.arguments.at(1), op.arguments.at(2), op.arguments.at(3)};
}

Refusal too_small(Size size, Size wanted) {
  return Refusal(FailureKind::schema, "the image is " + describe(size) +
                                          " where the recipe crops " + describe(wanted) +
                                          " from it. Resize before the crop, or use crop_or_pad");
}

Step crop(const Op &op, Size size, Random &) {
  const Rect window{whole_at(op, 0), whole_at(op, 1), whole_at(op, 2), whole_at(op, 3)};
  if (window.overlap(Rect::whole(size)) != window)
    throw too_small(size, {window.bottom(), window.right()});
  return step::Crop{window};
}

Step pad_crop(const Op &op, Size size, Random &random) {
  const Size wanted = whole_at(op, 0) ? size_at(op, 0) : size;
  const int padding = whole_at(op, 2);
  const int lowest = size.height + padding - wanted.height;
  const int rightmost = size.width + padding - wanted.width;
  if (lowest < -padding || rightmost < -padding)
    throw too_small(size, wanted);
  const int top = random.integer(-padding, lowest), left = random.integer(-padding, rightmost);
  return step::Crop{{top, left, wanted.height, wanted.width}};
}

// Division towards zero puts the odd pixel last, both when cropping and when padding.
Step crop_or_pad(const Op &op, Size size, Random &) {
  const auto [height, width] = size_at(op, 0);
  return step::Crop{{(size.height - height) / 2, (size.width - width) / 2, height, width}};
}

// torchvision rounds half a pixel to the even offset.
Step center_crop(const Op &op, Size size, Random &) {
  const auto offset = [](int spare) {
    return spare < 0 ? spare / 2 : int(std::nearbyint(spare / 2.0));
  };
  const auto [height, width] = size_at(op, 0);
  return step::Crop{{offset(size.height - height), offset(size.width - width), height, width}};
}

Step central_crop(const Op &op, Size size, Random &) {
  const auto offset = [&](int side) {
    return std::min(int((side - side * op.arguments.at(0)) / 2), (side - 1) / 2);
  };
  const int top = offset(size.height), left = offset(size.width);
  return step::Crop{{top, left, size.height - 2 * top, size.width - 2 * left}};
}

Step distorted_crop(const Op &op, Size size, Random &random) {
  return step::Crop{distorted_box(size, box_limits(op), op.arguments.at(4), random)};
}

Step random_area_crop(const Op &op, Size size, Random &random) {
  return step::Crop{random_area_box(size, box_limits(op), random)};
}

Step resize(const Op &op, Size, Random &) { return step::Resize{size_at(op, 0), method_at(op, 2)}; }

// torchvision truncates the longer side, and TF-Slim rounds it in float32.
Step resize_shorter(const Op &op, Size size, Random &random) {
  const int wanted = random.integer(whole_at(op, 0), whole_at(op, 1));
  const Method method = method_at(op, 2);
  const int shorter = std::min(size.height, size.width);
  const auto scaled = [&](int side) {
    const double result = is_antialiased(method)
                              ? double(wanted) * side / shorter
                              : std::nearbyint(float(side) * (float(wanted) / float(shorter)));
    if (result > double(limits::image_pixels))
      throw Refusal(FailureKind::schema,
                    "the image is " + describe(size) + ", too long to resize by its shorter side");
    return int(result);
  };
  return step::Resize{{scaled(size.height), scaled(size.width)}, method};
}

// The arguments are pairs of scale and shift: one for all channels, or one for each.
Step affine(const Op &op, Size, Random &) {
  const int count = int(op.arguments.size() / 2);
  step::Affine affine{{}, {}, count == 1 ? 0 : count};
  for (int c = 0; c < max_channels; ++c) {
    affine.scale[c] = op.arguments.at(2 * std::min(c, count - 1));
    affine.shift[c] = op.arguments.at(2 * std::min(c, count - 1) + 1);
  }
  return affine;
}

Step brightness(const Op &op, Size, Random &random) {
  step::Affine affine;
  affine.scale.fill(1);
  affine.shift.fill(amount(op, random));
  return affine;
}

Step contrast(const Op &op, Size, Random &random) { return step::Contrast{amount(op, random)}; }
Step saturation(const Op &op, Size, Random &random) {
  return step::Saturation{float(amount(op, random))};
}
Step hue(const Op &op, Size, Random &random) { return step::Hue{float(amount(op, random))}; }
Step clip(const Op &op, Size, Random &) {
  return step::Clip{float(op.arguments.at(0)), float(op.arguments.at(1))};
}
Step standardize(const Op &, Size, Random &) { return step::Standardize{}; }
Step flip(const Op &, Size, Random &) { return step::Mirror{}; }

template <Step (*draw)(const Op &, Size, Random &)>
void one(const Op &op, Size size, Random &random, Steps &steps) {
  const Step step = draw(op, size, random);
  const auto *resized = std::get_if<step::Resize>(&step);
  if (!resized || resized->size != size || !is_antialiased(resized->method))
    steps.push_back(step);
}

} // namespace

Op::Draw find_op(std::string_view name) {
  static const std::map<std::string_view, Op::Draw> by_name = {
      {"crop", one<crop>},
      {"pad_crop", one<pad_crop>},
      {"crop_or_pad", one<crop_or_pad>},
      {"center_crop", one<center_crop>},
      {"central_crop", one<central_crop>},
      {"distorted_crop", one<distorted_crop>},
      {"random_area_crop", one<random_area_crop>},
      {"resize", one<resize>},
      {"resize_shorter", one<resize_shorter>},
      {"flip", one<flip>},
      {"affine", one<affine>},
      {"brightness", one<brightness>},
      {"contrast", one<contrast>},
      {"saturation", one<saturation>},
      {"hue", one<hue>},
      {"clip", one<clip>},
      {"standardize", one<standardize>},
  };
  const Op::Draw augmentation = find_augmentation(name);
  return augmentation ? augmentation : by_name.at(name);
}

void draw_steps(std::span<const Op> ops, Size size, uint64_t sample_key, Steps &steps) {
  for (const Op &op : ops) {
    Random random(hash_of(sample_key, op.stream));
    if (op.probability < 1 && random.uniform() >= op.probability)
      continue;
    size_t drawn = steps.size();
    for (op.draw(op, size, random, steps); drawn < steps.size(); ++drawn)
      size = size_after(steps[drawn], size);
  }
}

} // namespace tonearm
