// Puts the whole image on a larger background. Unlike a crop, it never clips an object.
#pragma once

#include "recipes/pixel_values.hpp"
#include "recipes/steps/crop.hpp"
#include "recipes/steps/resize.hpp"

namespace tonearm {

template <typename T> void paint_as(const Image &image, const Fill &fill) {
  T *first = image.row<T>(0);
  for (int c = 0; c < image.channels; ++c) {
    const T value = stored<T>(fill[c], 0.5f);
    for (size_t i = c; i < image.row_values(); i += image.channels)
      first[i] = value;
  }
  for (int y = 1; y < image.size.height; ++y)
    std::memcpy(image.row(y), first, image.row_bytes());
}

inline void paint(const Image &image, const Fill &fill) {
  (image.depth == Depth::uint8 ? paint_as<uint8_t> : paint_as<float>)(image, fill);
}

namespace step {

struct Pad {
  // The background, in the image's coordinates.
  Rect window;
  Fill fill;

  static constexpr bool is_geometric = true;
  Size size_after(Size) const { return window.size(); }
  Rect source_window(Size input, Rect wanted) const {
    return Crop{window}.source_window(input, wanted);
  }
  bool allows_reduction(Size) const { return false; }
  void apply(Canvas &canvas, const Regions &regions) const {
    const Rect kept = regions.wanted.moved(window.top, window.left), held = regions.from;
    if (kept != held) {
      const Image source = canvas.toned_pixels();
      const Image padded = Image::in(canvas.spare(), {kept.size(), source.channels, source.depth});
      paint(padded, fill);
      if (kept.overlap(held) == held)
        copy_pixels(source, padded.part(held.relative_to(kept)));
      canvas.replace(padded);
    }
    canvas.set_area(regions.wanted);
  }
  Move move(Size) const { return Move::by(Matrix::shift(-window.left, -window.top), Border::pads); }
  void for_pair(const PairScale &scale, auto &steps) const {
    steps.push_back(Pad{window_for_pair(window, scale, steps), fill});
  }
  Description describe() const {
    return description("pad", window.top, window.left, window.height, window.width, fill[0],
                       fill[1], fill[2]);
  }
};

} // namespace step

namespace instruction {

struct PadTo {
  static constexpr auto name = "pad_to";
  Size least;
  Fill fill;

  explicit PadTo(Arguments &given) : least(given.size("size")), fill(given.colour("fill")) {}
  void draw(Size size, Random &, auto &steps) const {
    const Rect window = Rect::whole(size).joined(Rect::whole(least));
    if (window.size() != size)
      steps.push_back(step::Pad{window, fill});
  }
};

struct Letterbox {
  static constexpr auto name = "letterbox";
  Size output;
  Method method;
  Fill fill;

  explicit Letterbox(Arguments &given)
      : output(given.size("size")), method(given.take<Method>("method")),
        fill(given.colour("fill")) {}
  void draw(Size size, Random &, auto &steps) const {
    const step::Resize resize{fitted(size, output), method};
    if (resize.changes(size))
      steps.push_back(resize);
    const auto [height, width] = resize.size;
    const Rect window =
        Rect::whole(output).moved((height - output.height) / 2, (width - output.width) / 2);
    if (resize.size != output)
      steps.push_back(step::Pad{window, fill});
  }
};

// Letterbox's opposite: the image covers the output, and what is over is cropped.
struct Cover {
  static constexpr auto name = "cover";
  // Without a size, it is the bucket's.
  std::optional<Size> given_size;
  Method method;
  bool is_random;

  explicit Cover(Arguments &given)
      : given_size(given.has("size") ? std::optional(given.size("size")) : std::nullopt),
        method(given.take<Method>("method")), is_random(given.take<bool>("random")) {}
  void draw(Size size, Random &random, auto &steps, const DrawInputs &inputs) const {
    const auto [height, width] = given_size.value_or(inputs.bucket);
    if (height < 1 || width < 1)
      throw std::invalid_argument("cover has neither a size nor a bucket");
    const double factor = std::max(double(height) / size.height, double(width) / size.width);
    require_enlargeable(size, factor);
    const step::Resize resize{
        {int(std::nearbyint(size.height * factor)), int(std::nearbyint(size.width * factor))},
        method};
    if (resize.changes(size))
      steps.push_back(resize);
    const auto offset = [&](int spare) {
      return is_random ? random.integer(0, spare) : CenterCrop::offset(spare);
    };
    const int top = offset(resize.size.height - height), left = offset(resize.size.width - width);
    steps.push_back(step::Crop{{top, left, height, width}});
  }
};

struct ZoomOut {
  static constexpr auto name = "zoom_out";
  Interval sides;
  Fill fill;

  explicit ZoomOut(Arguments &given) : sides(given.interval("scale")), fill(given.colour("fill")) {}
  void draw(Size size, Random &random, auto &steps) const {
    const auto [height, width] = scaled(size, sides.draw(random));
    const int left = int((width - size.width) * random.uniform());
    const int top = int((height - size.height) * random.uniform());
    steps.push_back(step::Pad{{-top, -left, height, width}, fill});
  }
};

} // namespace instruction

template <> struct InstructionsOf<step::Pad> {
  using List = std::tuple<instruction::PadTo, instruction::Letterbox, instruction::Cover,
                          instruction::ZoomOut>;
};

} // namespace tonearm
