#include "recipes/canvas.hpp"

#include <utility>

namespace tonearm {
namespace {

template <typename T> void copy_channel(const Image &from, int channel, const Image &plane) {
  const int width = from.size.width, step = from.channels;
  for (int y = 0; y < from.size.height; ++y) {
    const T *in = from.row<T>(y) + channel;
    T *out = plane.row<T>(y);
    for (int x = 0; x < width; ++x)
      out[x] = in[x * step];
  }
}

// The part of a packed image that an image of `size` takes. The rest is set to zero.
Image corner_of(const Image &whole, Size size) {
  const Image corner = whole.part(Rect::whole(size));
  if (size.width < whole.size.width)
    for (int y = 0; y < size.height; ++y)
      std::memset(whole.row(y) + corner.row_bytes(), 0, whole.stride - corner.row_bytes());
  if (size.height < whole.size.height)
    std::memset(whole.row(size.height), 0, (whole.size.height - size.height) * whole.stride);
  return corner;
}

} // namespace

void Canvas::begin(const Image &pixels, Rect area) {
  pixels_ = pixels;
  area_ = area;
  owned_ = false;
  tone_.reset();
  moments_.reset();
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

const Image &Canvas::toned_pixels() {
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
  return toned_pixels();
}

const Image &Canvas::own_pixels() {
  toned_pixels();
  if (!owned_) {
    const Image copy = Image::in(spare(), pixels_);
    copy_pixels(pixels_, copy);
    replace(copy);
  }
  moments_.reset();
  return pixels_;
}

Image Canvas::hand_over(Buffer &exchanged) {
  // A buffer that once held the full-size photo must not stay with each small image of a batch.
  if (!owned_ || buffers_[next_buffer_].capacity() > 4 * pixels_.bytes()) {
    const Image copy = Image::in(exchanged, pixels_);
    copy_pixels(std::exchange(pixels_, {}), copy);
    return copy;
  }
  std::swap(buffers_[next_buffer_], exchanged);
  return std::exchange(pixels_, {});
}

void Canvas::require_gray_or_rgb() const {
  if (pixels_.channels != 1 && pixels_.channels != 3)
    throw UnsupportedRecord(FailureKind::misfit,
                            "the colour ops need RGB or gray, but the image has " +
                                std::to_string(pixels_.channels) + " channels");
}

bool Canvas::has_colour() const {
  require_gray_or_rgb();
  return pixels_.channels == 3;
}

Shape Canvas::shape() const {
  return {pixels_.size, pixels_.channels, tone_ ? Depth::float32 : pixels_.depth};
}

void Canvas::write(uint8_t *out, Size padded, Depth depth, bool planar) {
  if (!planar)
    return convert_padded(pixels_, tone_, Image::packed({padded, pixels_.channels, depth}, out));
  const Shape plane_shape{padded, 1, depth};
  const Image plane = Image::in(plane_, {pixels_.size, 1, pixels_.depth});
  for (int c = 0; c < pixels_.channels; ++c) {
    (pixels_.depth == Depth::uint8 ? copy_channel<uint8_t> : copy_channel<float>)(pixels_, c,
                                                                                  plane);
    convert_padded(plane, tone_ ? std::optional(tone_->of_channel(c)) : std::nullopt,
                   Image::packed(plane_shape, out + c * plane_shape.bytes()));
  }
}

void Canvas::convert_padded(const Image &from, const std::optional<Tone> &tone, const Image &to) {
  if (from.size == to.size || to.bytes() < bytes_worth_streaming)
    return convert(from, tone, corner_of(to, from.size));
  // Each row is joined to its padding first, since only whole cache lines stream well.
  const Image row = Image::in(padded_row_, {{1, to.size.width}, to.channels, to.depth});
  std::memset(row.data, 0, row.bytes());
  for (int y = 0; y < to.size.height; ++y) {
    if (y < from.size.height)
      convert(from.part({y, 0, 1, from.size.width}), tone, row.part({0, 0, 1, from.size.width}));
    else if (y == from.size.height)
      std::memset(row.data, 0, row.bytes());
    kernels().stream({row.data, row.bytes()}, to.row(y));
  }
  kernels().finish_streaming();
}

void Canvas::convert(const Image &from, const std::optional<Tone> &tone, const Image &to) {
  if (!tone && from.depth == to.depth)
    return copy_pixels(from, to);
  if (to.depth == Depth::float32)
    return tone.value_or(Tone()).apply(from, to);
  // A few rows at a time, so that the floats never leave the CPU's cache.
  const int band = to.is_packed() ? std::max(4096 / int(from.row_values()), 1) : 1;
  for (int y = 0; y < from.size.height; y += band) {
    const Rect rows{y, 0, std::min(band, from.size.height - y), from.size.width};
    const Image floats = Image::in(scratch_, {rows.size(), from.channels, Depth::float32});
    tone.value_or(Tone()).apply(from.part(rows), floats);
    kernels().narrow({floats.row<float>(0), floats.row_values() * rows.height}, to.depth,
                     to.row(y));
  }
}

} // namespace tonearm
