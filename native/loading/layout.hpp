// Where a record keeps its image, and in what form.
#pragma once

#include <memory>
#include <variant>

#include "codecs/input_image.hpp"
#include "codecs/wrapping.hpp"
#include "records/record.hpp"

namespace tonearm {

struct Layout {
  // One of height, width and channels: a feature's value, else `fixed`, where zero is unknown.
  struct Extent {
    std::string key;
    size_t position = 0;
    int64_t fixed = 0;
  };

  std::string image_key;
  // A record whose value under this key is "raw" is expected to hold raw pixels.
  std::string format_key;
  bool raw = false;
  RawFormat raw_format;
  std::array<Extent, 3> extents;
  Wrapping wrapping = Wrapping::none;
  // A record may name the type of its raw pixels under this key.
  std::string dtype_key{};
  PixelOptions pixels{};
  // How many bands raw pixels or a stack must have, or zero.
  int band_count = 0;
  // The features that are stacked to make the image, if there are several.
  std::vector<Layout> stack{};
};

// An image file, or raw pixels.
using StoredImage = std::variant<Bytes, RawImage>;

// `scratch` receives pixels that are stored as a list or as base64.
StoredImage find_image(const Layout &layout, Record &record, Buffer &scratch);
void open_image(const Layout &layout, Record &record, InputImage &input, Buffer &scratch);

} // namespace tonearm
