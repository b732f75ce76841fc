// Where a record keeps its picture, and in what form.
#pragma once

#include "codecs/picture.hpp"
#include "codecs/wrapping.hpp"
#include "records/example.hpp"

namespace tonearm {

struct Layout {
  // One of height, width and channels: a feature's value, else `fixed`, where zero is unknown.
  struct Extent {
    std::string key;
    size_t position = 0;
    int64_t fixed = 0;
  };

  std::string image_key;
  // A record whose value under this key is "raw" holds raw pixels, whatever the others hold.
  std::string format_key;
  bool raw = false;
  RawFormat raw_format;
  std::array<Extent, 3> extents;
  Wrapping wrapping = Wrapping::none;
};

// `scratch` receives pixels that are stored as a list or as base64.
void open_picture(const Layout &layout, Example &example, Picture &picture, Buffer &scratch);

} // namespace tonearm
