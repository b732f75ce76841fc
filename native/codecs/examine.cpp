#include "codecs/examine.hpp"

#include "codecs/exif.hpp"
#include "codecs/jpeg/decoder_choice.hpp"
#include "codecs/jpeg/jpeg.hpp"

namespace tonearm {

std::optional<ImageInfo> Examiner::examine(Bytes encoded) {
  if (is_png(encoded)) {
    const Size size = png_.decode(encoded, pixels_).size;
    return ImageInfo{size, exif_orientation(png_.exif())};
  }
  if (!is_jpeg(encoded))
    return std::nullopt;
  Jpeg jpeg(encoded);
  const ImageInfo info{jpeg.size(), exif_orientation(jpeg.exif())};
  // Our own reading finds more damage than libjpeg's, so even the smallest file gets that.
  jpeg.check(pixels_, baseline_decoder_is_allowed ? &baseline_ : nullptr);
  return info;
}

} // namespace tonearm
