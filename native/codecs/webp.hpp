// Still WebP images, through libwebp, which is asked for no more of the image than is needed.
#pragma once

#include <optional>

#include "base/image.hpp"
#include "codecs/seek_store.hpp"

namespace tonearm {

inline bool is_webp(Bytes bytes) {
  return bytes.size() >= 12 && as_text(bytes).starts_with("RIFF") &&
         as_text(bytes).substr(8, 4) == "WEBP";
}

std::string webp_library();

struct WebpHeader {
  Size size;
  bool has_alpha;
  // The EXIF block's TIFF structure, or nothing.
  Bytes exif;
  // Whether the header promises an EXIF block, and the bytes end before the file does.
  bool may_lack_exif;
};

// Nothing for an animation, or unless `start` holds a whole header.
std::optional<WebpHeader> read_webp_header(Bytes start);

// RGB, or RGBA if the file has alpha. This decodes to the last row, so that damage anywhere throws
// BadRecord, unless `stored` shows that it has been done.
Image decode_webp(Bytes encoded, Rect window, Buffer &buffer, StoredPoints stored = {});

} // namespace tonearm
