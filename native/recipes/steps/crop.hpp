// Keeps a window of the image, padding with zeros where the window leaves it.
#pragma once

#include <cmath>

#include "recipes/boxes.hpp"
#include "recipes/steps/warp.hpp"

namespace tonearm {

namespace step {

// The window of a paired image. Where it falls between pixels, a shift is appended first.
inline Rect window_for_pair(Rect window, const PairScale &scale, auto &steps) {
  const Point corner = scale.to_pair()({double(window.left), double(window.top)});
  const double left = std::floor(corner.x + 1e-6), top = std::floor(corner.y + 1e-6);
  if (corner.x - left > 1e-6 || corner.y - top > 1e-6)
    steps.push_back(Warp{{1, 0, corner.x - left, 0, 1, corner.y - top}, true, {}});
  return Rect::whole(scale.of(window.size())).moved(int(top), int(left));
}

struct Crop {
  Rect window;
  Border border = Border::crops;

  bool is_inside(Size input) const { return window.overlap(Rect::whole(input)) == window; }
  static constexpr bool is_geometric = true;
  Size size_after(Size) const { return window.size(); }
  Rect source_window(Size input, Rect wanted) const {
    const Rect inside = wanted.moved(window.top, window.left).overlap(Rect::whole(input));
    // A window of nothing but padding still needs a pixel, to learn its channels and depth.
    return inside.empty() ? Rect{0, 0, 1, 1} : inside;
  }
  bool allows_reduction(Size input) const { return is_inside(input); }
  // The same crop of an image that was decoded `reduction` times smaller, at the size `input`.
  Crop reduced(int reduction, Size input) const {
    const auto shrink = [&](int length) { return (length + reduction / 2) / reduction; };
    const int height = std::min(shrink(window.height), input.height);
    const int width = std::min(shrink(window.width), input.width);
    return {{std::min(shrink(window.top), input.height - height),
             std::min(shrink(window.left), input.width - width), height, width},
            border};
  }
  void apply(Canvas &canvas, const Regions &regions) const {
    const Rect kept = regions.wanted.moved(window.top, window.left), held = regions.from;
    if (kept != held) {
      // The padding is zero after the tone changes so far, not before them.
      const Image source = canvas.toned_pixels();
      const Image padded = Image::in(canvas.spare(), {kept.size(), source.channels, source.depth});
      std::memset(padded.data, 0, padded.bytes());
      if (kept.overlap(held) == held)
        copy_pixels(source, padded.part(held.relative_to(kept)));
      canvas.replace(padded);
    }
    canvas.set_area(regions.wanted);
  }
  Move move(Size) const { return Move::by(Matrix::shift(-window.left, -window.top), border); }
  void for_pair(const PairScale &scale, auto &steps) const {
    steps.push_back(Crop{window_for_pair(window, scale, steps)});
  }
  Description describe() const {
    return description("crop", window.top, window.left, window.height, window.width);
  }
};

} // namespace step

namespace instruction {

inline UnsupportedRecord too_small(Size size, Size wanted) {
  return UnsupportedRecord(FailureKind::misfit,
                           "the image is " + describe(size) + " where the recipe crops " +
                               describe(wanted) +
                               " from it. Resize before the crop, or use crop_or_pad");
}

struct FixedCrop {
  static constexpr auto name = "crop";
  step::Crop crop;

  explicit FixedCrop(Arguments &given)
      : crop{Rect::whole(given.size("size")).moved(given.integer("top"), given.integer("left"))} {}
  void draw(Size size, Random &, auto &steps) const {
    if (!crop.is_inside(size))
      throw too_small(size, {crop.window.bottom(), crop.window.right()});
    steps.push_back(crop);
  }
};

struct PadCrop {
  static constexpr auto name = "pad_crop";
  // Without a size, the result has the size of the image.
  std::optional<Size> output;
  int padding;

  explicit PadCrop(Arguments &given)
      : output(given.has("size") ? std::optional(given.size("size")) : std::nullopt),
        padding(given.integer("padding")) {}
  void draw(Size size, Random &random, auto &steps) const {
    const Size wanted = output.value_or(size);
    const int lowest = size.height + padding - wanted.height;
    const int rightmost = size.width + padding - wanted.width;
    if (lowest < -padding || rightmost < -padding)
      throw too_small(size, wanted);
    const int top = random.integer(-padding, lowest), left = random.integer(-padding, rightmost);
    steps.push_back(step::Crop{{top, left, wanted.height, wanted.width}});
  }
};

// Division towards zero puts the odd pixel last, both when cropping and when padding.
struct CropOrPad {
  static constexpr auto name = "crop_or_pad";
  Size output;

  explicit CropOrPad(Arguments &given) : output(given.size("size")) {}
  void draw(Size size, Random &, auto &steps) const {
    const auto [height, width] = output;
    steps.push_back(
        step::Crop{{(size.height - height) / 2, (size.width - width) / 2, height, width}});
  }
};

// torchvision rounds half a pixel to the even offset.
struct CenterCrop {
  static constexpr auto name = "center_crop";
  Size output;

  explicit CenterCrop(Arguments &given) : output(given.size("size")) {}
  static int offset(int spare) { return spare < 0 ? spare / 2 : int(std::nearbyint(spare / 2.0)); }
  void draw(Size size, Random &, auto &steps) const {
    const auto [height, width] = output;
    steps.push_back(
        step::Crop{{offset(size.height - height), offset(size.width - width), height, width}});
  }
};

struct CentralCrop {
  static constexpr auto name = "central_crop";
  double fraction;

  explicit CentralCrop(Arguments &given) : fraction(given.number("fraction")) {}
  void draw(Size size, Random &, auto &steps) const {
    const auto offset = [&](int side) {
      return std::min(int((side - side * fraction) / 2), (side - 1) / 2);
    };
    const int top = offset(size.height), left = offset(size.width);
    steps.push_back(step::Crop{{top, left, size.height - 2 * top, size.width - 2 * left}});
  }
};

inline BoxLimits box_limits(Arguments &given) {
  const Interval area = given.interval("scale"), aspect = given.interval("ratio");
  return {area.low, area.high, aspect.low, aspect.high};
}

struct DistortedCrop {
  static constexpr auto name = "distorted_crop";
  BoxLimits limits;
  double min_covered;

  explicit DistortedCrop(Arguments &given)
      : limits(box_limits(given)), min_covered(given.number("min_covered")) {}
  void draw(Size size, Random &random, auto &steps) const {
    steps.push_back(step::Crop{distorted_box(size, limits, min_covered, random)});
  }
};

struct RandomAreaCrop {
  static constexpr auto name = "random_area_crop";
  BoxLimits limits;

  explicit RandomAreaCrop(Arguments &given) : limits(box_limits(given)) {}
  void draw(Size size, Random &random, auto &steps) const {
    steps.push_back(step::Crop{random_area_box(size, limits, random)});
  }
};

// SSD's crop, as torchvision draws it.
struct IouCrop {
  static constexpr auto name = "iou_crop";
  Interval sides, aspects;
  std::vector<double> min_overlaps;
  int trials;

  explicit IouCrop(Arguments &given)
      : sides(given.interval("scale")), aspects(given.interval("ratio")),
        min_overlaps(given.numbers("min_ious", 1, 100)), trials(given.integer("trials")) {}
  static constexpr bool looks_at_boxes = true;
  void draw(Size size, Random &random, auto &steps, const DrawInputs &inputs) const {
    const std::span<const Box> objects = inputs.boxes;
    // torchvision goes on for ever if no overlap can be reached.
    constexpr int max_rounds = 100;
    for (int round = 0; round < max_rounds && !objects.empty(); ++round) {
      const double least = min_overlaps[random.integer(0, int(min_overlaps.size()) - 1)];
      if (least >= 1)
        return;
      for (int trial = 0; trial < trials; ++trial)
        if (const auto window = attempt(size, random, objects, least))
          return steps.push_back(step::Crop{*window, Border::crops_by_centre});
    }
  }

private:
  std::optional<Rect> attempt(Size size, Random &random, std::span<const Box> objects,
                              double least) const {
    const int width = int(size.width * sides.draw(random));
    const int height = int(size.height * sides.draw(random));
    if (!width || !height || width < aspects.low * height || width > aspects.high * height)
      return std::nullopt;
    const int left = int((size.width - width) * random.uniform());
    const int top = int((size.height - height) * random.uniform());
    const Rect window{top, left, height, width};
    for (const Box &object : objects)
      if (Box::of(window).surrounds(object.centre()) && object.iou(Box::of(window)) >= least)
        return window;
    return std::nullopt;
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Crop> {
  using List =
      std::tuple<instruction::FixedCrop, instruction::PadCrop, instruction::CropOrPad,
                 instruction::CenterCrop, instruction::CentralCrop, instruction::DistortedCrop,
                 instruction::RandomAreaCrop, instruction::IouCrop>;
};

} // namespace tonearm
