#include "recipes/canvas.hpp"

#include "codecs/exif.hpp"
#include "recipes/enhance.hpp"
#include "recipes/spatial.hpp"

namespace tonearm {
namespace {

void mirror_floats(const float *row, int width, int channels, float *out) {
  for (int x = width - 1; x >= 0; --x)
    for (int c = 0; c < channels; ++c)
      *out++ = row[x * channels + c];
}

template <typename T> void copy_channel(const Image &from, int channel, const Image &plane) {
  const int width = from.size.width, step = from.channels;
  for (int y = 0; y < from.size.height; ++y) {
    const T *in = from.row<T>(y) + channel;
    T *out = plane.row<T>(y);
    for (int x = 0; x < width; ++x)
      out[x] = in[x * step];
  }
}

} // namespace

void Canvas::begin(const Image &pixels, Rect area) {
  pixels_ = pixels;
  area_ = area;
  owned_ = false;
  tone_.reset();
  moments_.reset();
}

void Canvas::run(const Stage &stage) {
  narrow_to(stage.from);
  std::visit([&](const auto &step) { apply(step, stage); }, stage.step);
  if (is_one_of<step::Crop, step::Resize, step::Mirror>(stage.step))
    area_ = stage.wanted;
}

void Canvas::narrow_to(Rect area) {
  if (area == area_)
    return;
  pixels_ = pixels_.part(area.relative_to(area_));
  area_ = area;
  moments_.reset();
}

void Canvas::replace(const Image &pixels) {
  pixels_ = pixels;
  owned_ = true;
  moments_.reset();
}

const Image &Canvas::settle() {
  if (tone_) {
    const Image toned = Image::in(spare(), shape());
    tone_->apply(pixels_, toned);
    tone_.reset();
    replace(toned);
  }
  return pixels_;
}

const Image &Canvas::own_floats() {
  if (!owned_ || pixels_.depth != Depth::float32)
    tone();
  moments_.reset();
  return settle();
}

void Canvas::apply(const step::Crop &crop, const Stage &stage) {
  const Rect window = stage.wanted.moved(crop.window.top, crop.window.left);
  if (window == area_)
    return;
  // The padding is zero after the tone changes so far, not before them.
  settle();
  const Image padded = Image::in(spare(), {window.size(), pixels_.channels, pixels_.depth});
  std::memset(padded.data, 0, padded.bytes());
  if (window.overlap(area_) == area_)
    copy_pixels(pixels_, padded.part(area_.relative_to(window)));
  replace(padded);
}

void Canvas::apply(const step::Resize &resize, const Stage &stage) {
  // Interpolating floats commutes with a tone change. Rounding to bytes does not.
  if (is_antialiased(resize.method) && pixels_.depth == Depth::uint8)
    settle();
  replace(resizer_.run(pixels_, resize, stage.input, stage.wanted, spare()));
}

void Canvas::apply(step::Mirror, const Stage &) {
  const Image mirrored = Image::in(spare(), pixels_.shape());
  const auto mirror_bytes = kernels().mirror_bytes;
  const int width = pixels_.size.width;
  for (int y = 0; y < pixels_.size.height; ++y)
    if (pixels_.depth == Depth::uint8)
      mirror_bytes(pixels_.row(y), width, pixels_.channels, mirrored.row(y));
    else
      mirror_floats(pixels_.row<float>(y), width, pixels_.channels, mirrored.row<float>(y));
  replace(mirrored);
}

void Canvas::apply(const step::Affine &affine, const Stage &) {
  if (affine.channels != 0 && affine.channels != pixels_.channels)
    throw Refusal(FailureKind::misfit,
                  "normalize has values for " + std::to_string(affine.channels) +
                      " channels where the image has " + std::to_string(pixels_.channels) +
                      ". Give it one mean and std for each channel, such as normalize(0.5, 0.25)");
  tone().then(affine);
}

void Canvas::apply(step::Contrast contrast, const Stage &) {
  tone().then_contrast(contrast.factor, moments());
}

void Canvas::apply(step::Standardize, const Stage &) {
  tone().then_standardize(moments(), pixels_.channels, pixels_.row_values() * pixels_.size.height);
}

bool Canvas::has_colour() const {
  if (pixels_.channels != 1 && pixels_.channels != 3)
    throw Refusal(FailureKind::misfit, "the colour ops need RGB or gray, but the image has " +
                                           std::to_string(pixels_.channels) + " channels");
  return pixels_.channels == 3;
}

void Canvas::apply(step::Saturation saturation, const Stage &) {
  if (const Image &floats = own_floats(); has_colour())
    saturate(floats, saturation.factor);
}

void Canvas::apply(step::Hue hue, const Stage &) {
  if (const Image &floats = own_floats(); has_colour())
    turn_hue(floats, hue.turn);
}

void Canvas::apply(step::Clip limits, const Stage &) {
  clip(own_floats(), limits.low, limits.high);
}

void Canvas::apply(step::Orient orient, const Stage &) {
  replace(turn_upright(pixels_, orient.orientation, spare()));
  area_ = Rect::whole(pixels_.size);
}

void Canvas::apply(step::Enhance change, const Stage &) {
  has_colour();
  if (shape().depth != Depth::uint8)
    throw Refusal(FailureKind::misfit,
                  "color_jitter, grayscale, solarize, rand_augment and trivial_augment need uint8 "
                  "pixels, and these are floats");
  const Image result = Image::in(spare(), pixels_);
  enhance(pixels_, change, result);
  replace(result);
}

void Canvas::apply(const step::Warp &change, const Stage &) {
  const Image source = settle(), result = Image::in(spare(), source);
  warp(source, change, result);
  replace(result);
}

void Canvas::apply(step::Blur change, const Stage &) {
  const Image source = settle(), result = Image::in(spare(), source);
  blur(source, change, result, scratch_);
  replace(result);
}

void Canvas::apply(const step::Erase &change, const Stage &) {
  if (settle(); !owned_) {
    const Image copy = Image::in(spare(), pixels_);
    copy_pixels(pixels_, copy);
    replace(copy);
  }
  moments_.reset();
  erase(pixels_, change);
}

Shape Canvas::shape() const {
  return {pixels_.size, pixels_.channels, tone_ ? Depth::float32 : pixels_.depth};
}

void Canvas::write(uint8_t *out, Depth depth, bool planar) {
  if (!planar)
    return convert(pixels_, tone_, Image::packed({pixels_.size, pixels_.channels, depth}, out));
  const Shape plane_shape{pixels_.size, 1, depth};
  const Image plane = Image::in(plane_, {pixels_.size, 1, pixels_.depth});
  for (int c = 0; c < pixels_.channels; ++c) {
    (pixels_.depth == Depth::uint8 ? copy_channel<uint8_t> : copy_channel<float>)(pixels_, c,
                                                                                  plane);
    convert(plane, tone_ ? std::optional(tone_->of_channel(c)) : std::nullopt,
            Image::packed(plane_shape, out + c * plane_shape.bytes()));
  }
}

void Canvas::convert(const Image &from, const std::optional<Tone> &tone, const Image &to) {
  if (!tone && from.depth == to.depth)
    return copy_pixels(from, to);
  if (to.depth == Depth::float32)
    return tone.value_or(Tone()).apply(from, to);
  // A few rows at a time, so that the floats never leave the CPU's cache.
  const int band = std::max(4096 / int(from.row_values()), 1);
  for (int y = 0; y < from.size.height; y += band) {
    const Rect rows{y, 0, std::min(band, from.size.height - y), from.size.width};
    const Image floats = Image::in(scratch_, {rows.size(), from.channels, Depth::float32});
    tone.value_or(Tone()).apply(from.part(rows), floats);
    kernels().narrow({floats.row<float>(0), floats.row_values() * rows.height}, to.depth,
                     to.row(y));
  }
}

} // namespace tonearm
