// PNG as TensorFlow reads it: palettes expand, 16 bits keep their high byte, gamma is ignored.
#pragma once

#include <optional>
#include <vector>

#include "base/image.hpp"
#include "codecs/png/inflate.hpp"

namespace tonearm {

inline bool is_png(Bytes bytes) { return as_text(bytes).starts_with("\x89PNG\r\n\x1A\n"); }

std::string png_library();

enum class PngValues {
  // 8-bit gray or RGB.
  levels,
  // The same, with 16 bits whole, as float32.
  deep_levels,
  // The file's own bands, of 8 bits. A palette is applied, but one transparent colour is no band.
  bands,
  // The same, with 16 bits whole, as float32.
  deep_bands,
  // The numbers in the file: a palette's indices, and 16 bits whole, as float32.
  indices,
};

// Any PNG, with alpha last if it has one.
Image decode_with_libpng(Bytes encoded, Buffer &buffer, PngValues values = PngValues::levels);

class PngDecoder {
public:
  // The same pixels as decode_with_libpng, without its set-up cost for plain 8-bit files.
  Image decode(Bytes encoded, Buffer &buffer, PngValues values = PngValues::levels);
  // The last image's EXIF block, or nothing.
  Bytes exif() const { return exif_; }

private:
  bool find_chunks(Bytes encoded);
  std::optional<Image> decode_plain(Buffer &buffer);
  Bytes joined_data();

  Bytes header_, exif_;
  std::vector<Bytes> data_;
  Buffer joined_, filtered_;
  std::optional<Inflater> inflater_;
};

} // namespace tonearm
