#include "codecs/examine.hpp"

#include "codecs/exif.hpp"
#include "codecs/jpeg/jpeg.hpp"

namespace tonearm {

std::optional<Facts> Examiner::examine(Bytes encoded) {
  if (is_png(encoded)) {
    const Size size = png_.decode(encoded, pixels_).size;
    return Facts{size, exif_orientation(png_.exif())};
  }
  if (!is_jpeg(encoded))
    return std::nullopt;
  Jpeg jpeg(encoded);
  const Facts facts{jpeg.size(), exif_orientation(jpeg.exif())};
  // An eighth of the size still takes every coefficient from the file, which is where damage shows.
  const Size eighth{(facts.size.height + 7) / 8, (facts.size.width + 7) / 8};
  jpeg.decode(Rect::whole(eighth), 3, false, 8, pixels_, scan_.if_it_pays(encoded));
  return facts;
}

} // namespace tonearm
