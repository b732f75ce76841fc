#include "codecs/examine.hpp"

#include "codecs/exif.hpp"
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
  // An eighth of the size still takes every coefficient from the file, which is where damage shows.
  // Our own reading finds more of it than libjpeg's, so even the smallest file gets that.
  const Size eighth{(info.size.height + 7) / 8, (info.size.width + 7) / 8};
  jpeg.decode(Rect::whole(eighth), 3, false, 8, pixels_, &scan_);
  return info;
}

} // namespace tonearm
