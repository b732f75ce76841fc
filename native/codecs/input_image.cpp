#include "codecs/input_image.hpp"

#include <limits>

#include "codecs/channels.hpp"
#include "codecs/exif.hpp"
#include "codecs/jpeg/decoder_choice.hpp"
#include "codecs/webp.hpp"

namespace tonearm {

struct InputImage::JpegState {
  // The image whose header has been read, until a window of it is decoded.
  std::optional<Jpeg> opened;
  JpegDecoders decoders;
};

InputImage::InputImage(DecodeOptions options, PythonCallbacks &callbacks)
    : options_(options), callbacks_(callbacks), jpeg_(std::make_unique<JpegState>()) {}

InputImage::~InputImage() = default;

bool InputImage::may_reduce() const { return options_.reduce && is_jpeg(undecoded_); }

void InputImage::begin(PixelOptions pixels) {
  pixels_ = pixels;
  channels_ = pixels.every_band ? 0 : options_.channels;
  held_.reset();
  jpeg_->opened.reset();
  undecoded_ = {};
  orientation_ = upright;
}

void InputImage::open_encoded(Bytes encoded, PixelOptions pixels) {
  begin(pixels);
  if (encoded.empty())
    throw BadRecord(FailureKind::image, "the image is empty");
  const bool turns = options_.exif || pixels.upright;
  if (is_jpeg(encoded)) {
    const Jpeg &jpeg = jpeg_->opened.emplace(encoded);
    if (pixels.every_band)
      channels_ = jpeg.is_gray() ? 1 : 3;
    open_undecoded(encoded, jpeg.size(), turns ? exif_orientation(jpeg.exif()) : upright, false);
  } else if (const std::optional<WebpHeader> webp = read_webp_header(encoded)) {
    if (pixels.every_band && !webp->has_alpha)
      channels_ = 3;
    open_undecoded(encoded, checked_size(webp->size.height, webp->size.width),
                   turns ? exif_orientation(webp->exif) : upright, webp->has_alpha);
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

void InputImage::open_undecoded(Bytes encoded, Size size, int orientation, bool has_alpha) {
  undecoded_ = encoded;
  size_ = size;
  if (orientation != upright || has_alpha || pixels_.every_bit) {
    keep(decode_window(Rect::whole(size), 1, for_held_.decoded), orientation, has_alpha);
    undecoded_ = {};
  }
}

void InputImage::open_raw(const RawImage &raw, PixelOptions pixels) {
  begin(pixels);
  const Image image = read_raw(raw, for_held_.decoded);
  if (raw.format.has_alpha && channels_ && image.depth != Depth::uint8 &&
      (image.channels == 2 || image.channels == 4)) {
    // As in a TIFF, opaque is 1 or the type's largest value.
    const float scale = with_type(raw.format.number, []<typename Stored>(Stored) {
      if constexpr (std::is_integral_v<Stored>)
        return 65535.0f / float(std::numeric_limits<Stored>::max());
      return 65535.0f;
    });
    for (int y = 0; y < image.size.height; ++y)
      for (int x = 1; x <= image.size.width; ++x)
        image.row<float>(y)[x * image.channels - 1] *= scale;
  }
  keep(image, upright, raw.format.has_alpha);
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
  held_ = decode_and_convert(window, 1, for_held_);
  held_area_ = window;
}

const Image &InputImage::whole() {
  hold(Rect::whole(size_));
  return *held_;
}

Image InputImage::read(Rect window, int reduction) {
  if (reduction > 1)
    return decode_and_convert(window, reduction, for_window_);
  hold(window);
  return held_->part(window.relative_to(held_area_));
}

Image InputImage::decode_window(Rect window, int reduction, Buffer &buffer) {
  if (is_webp(undecoded_))
    return decode_webp(undecoded_, window, buffer, {seek_points_, undecoded_});
  auto &[opened, decoders] = *jpeg_;
  if (!opened)
    opened.emplace(undecoded_);
  decoders.seek_points = seek_points_;
  const JpegOptions options{channels_, options_.fast_dct, reduction, uses_only_libjpeg()};
  const auto [decoded, route] = opened->decode(window, options, buffer, decoders);
  opened.reset();
  jpeg_counts.add(route);
  return decoded;
}

Image InputImage::decode_and_convert(Rect window, int reduction, Buffers &buffers) {
  const Image decoded = decode_window(window, reduction, buffers.decoded);
  return with_channels(decoded, channels_, buffers.converted);
}

} // namespace tonearm
