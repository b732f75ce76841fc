#include "codecs/input_image.hpp"

#include "codecs/channels.hpp"
#include "codecs/exif.hpp"
#include "codecs/jpeg/decoder_choice.hpp"

namespace tonearm {

void InputImage::begin(Keeping keeping) {
  keeping_ = keeping;
  channels_ = keeping.every_band ? 0 : options_.channels;
  held_.reset();
  jpeg_.reset();
  jpeg_bytes_ = {};
  orientation_ = upright;
}

void InputImage::open_encoded(Bytes encoded, Keeping keeping) {
  begin(keeping);
  if (encoded.empty())
    throw BadRecord(FailureKind::image, "the image is empty");
  if (is_jpeg(encoded)) {
    jpeg_bytes_ = encoded;
    size_ = jpeg_.emplace(encoded).size();
    const int orientation = options_.exif ? exif_orientation(jpeg_->exif()) : upright;
    if (keeping.every_band)
      channels_ = jpeg_->is_gray() ? 1 : 3;
    if (orientation != upright || keeping.every_bit) {
      keep(decode_jpeg(Rect::whole(size_), 1, for_window_), orientation);
      jpeg_bytes_ = {};
    }
  } else if (is_png(encoded)) {
    const PngValues values = keeping.every_bit    ? PngValues::deep_bands
                             : keeping.every_band ? PngValues::bands
                                                  : PngValues::levels;
    const Image decoded = png_.decode(encoded, for_held_.decoded, values);
    keep(decoded, options_.exif ? exif_orientation(png_.exif()) : upright);
  } else {
    keep(callbacks_.decode(encoded, options_.exif, keeping, for_held_.decoded), upright);
    if (options_.exif)
      orientation_ = callbacks_.orientation(encoded);
  }
}

void InputImage::open_raw(const RawImage &raw) {
  begin({.every_band = raw.format.every_band});
  keep(read_raw(raw, for_held_.decoded), upright);
}

void InputImage::open_decoded(const Image &whole, int orientation) {
  begin({.every_band = true});
  keep(whole, upright);
  orientation_ = orientation;
}

void InputImage::keep(const Image &decoded, int orientation) {
  held_ = channels_ ? with_channels(decoded, channels_, for_held_.converted) : decoded;
  if (keeping_.every_bit && held_->depth == Depth::uint8) {
    const Image floats = Image::in(widened_, {held_->size, held_->channels, Depth::float32});
    copy_bands(*held_, floats, 0);
    held_ = floats;
  }
  if (orientation != upright)
    held_ = turn_upright(*held_, orientation, turned_);
  orientation_ = orientation;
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
  const auto [decoded, is_by_libjpeg] =
      jpeg_->decode(window, {channels_, options_.fast_dct, reduction}, buffers.decoded,
                    baseline_decoder_for(jpeg_bytes_, baseline_));
  jpeg_.reset();
  if (is_by_libjpeg)
    ++jpeg_counts.by_libjpeg;
  else if (baseline_.has_used_seek_points())
    ++jpeg_counts.from_seek_points;
  else
    ++jpeg_counts.from_the_top;
  return with_channels(decoded, channels_, buffers.converted);
}

} // namespace tonearm
