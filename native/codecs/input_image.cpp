#include "codecs/input_image.hpp"

#include "codecs/channels.hpp"
#include "codecs/exif.hpp"
#include "codecs/jpeg/decoder_choice.hpp"

namespace tonearm {

void InputImage::begin(PixelOptions pixels) {
  pixels_ = pixels;
  channels_ = pixels.every_band ? 0 : options_.channels;
  held_.reset();
  jpeg_.reset();
  jpeg_bytes_ = {};
  orientation_ = upright;
}

void InputImage::open_encoded(Bytes encoded, PixelOptions pixels) {
  begin(pixels);
  if (encoded.empty())
    throw BadRecord(FailureKind::image, "the image is empty");
  const bool turns = options_.exif || pixels.upright;
  if (is_jpeg(encoded)) {
    jpeg_bytes_ = encoded;
    size_ = jpeg_.emplace(encoded).size();
    const int orientation = turns ? exif_orientation(jpeg_->exif()) : upright;
    if (pixels.every_band)
      channels_ = jpeg_->is_gray() ? 1 : 3;
    if (orientation != upright || pixels.every_bit) {
      keep(decode_jpeg(Rect::whole(size_), 1, for_window_), orientation, false);
      jpeg_bytes_ = {};
    }
  } else if (is_png(encoded)) {
    const bool is_deep = pixels.every_bit || pixels.narrowing != 0;
    const PngValues values = pixels.every_band
                                 ? (is_deep ? PngValues::deep_bands : PngValues::bands)
                             : is_deep ? PngValues::deep_levels
                                       : PngValues::levels;
    const Image decoded = png_.decode(encoded, for_held_.decoded, values);
    keep(decoded, turns ? exif_orientation(png_.exif()) : upright, true);
  } else {
    keep(callbacks_.decode(encoded, turns, pixels, for_held_.decoded), upright, true);
    if (options_.exif && !pixels.upright)
      orientation_ = callbacks_.orientation(encoded);
  }
}

void InputImage::open_raw(const RawImage &raw, PixelOptions pixels) {
  begin(pixels);
  keep(read_raw(raw, for_held_.decoded), upright, raw.format.has_alpha);
}

void InputImage::open_decoded(const Image &whole, int orientation) {
  begin({.every_band = true});
  held_ = whole;
  orientation_ = orientation;
  size_ = whole.size;
  held_area_ = Rect::whole(size_);
}

void InputImage::keep(Image image, int orientation, bool has_alpha) {
  if (channels_ && has_alpha && pixels_.background && (image.channels == 2 || image.channels == 4))
    image = composited(image, pixels_, composited_);
  if (channels_)
    image = with_channels(image, channels_, for_held_.converted);
  if (image.depth == Depth::uint8 && pixels_.every_bit)
    image = widened(image, pixels_, retyped_);
  else if (image.depth != Depth::uint8 && pixels_.narrowing != 0)
    image = narrowed(image, pixels_, retyped_);
  else if (image.depth != Depth::uint8 && !pixels_.every_bit)
    throw BadRecord(FailureKind::schema, "its pixels are floats or wide integers, where those of "
                                         "the other images are bytes");
  held_ = orientation == upright ? image : turn_upright(image, orientation, turned_);
  orientation_ = pixels_.upright ? upright : orientation;
  size_ = held_->size;
  held_area_ = Rect::whole(size_);
}

void InputImage::hold(Rect window) {
  if (held_ && window.overlap(held_area_) == window)
    return;
  held_ = decode_jpeg(window, 1, for_held_);
  held_area_ = window;
}

const Image &InputImage::whole() {
  hold(Rect::whole(size_));
  return *held_;
}

Image InputImage::read(Rect window, int reduction) {
  if (reduction > 1)
    return decode_jpeg(window, reduction, for_window_);
  hold(window);
  return held_->part(window.relative_to(held_area_));
}

Image InputImage::decode_jpeg(Rect window, int reduction, Buffers &buffers) {
  if (!jpeg_)
    jpeg_.emplace(jpeg_bytes_);
  const JpegOptions options{channels_, options_.fast_dct, reduction, uses_only_libjpeg()};
  const auto [decoded, route] = jpeg_->decode(window, options, buffers.decoded, jpeg_decoders_);
  jpeg_.reset();
  jpeg_counts.add(route);
  return with_channels(decoded, channels_, buffers.converted);
}

} // namespace tonearm
