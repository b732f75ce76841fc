// Where a record keeps its image, and in what form.
#pragma once

#include <memory>
#include <variant>

#include "codecs/input_image.hpp"
#include "codecs/wrapping.hpp"
#include "loading/findings.hpp"
#include "loading/guesses.hpp"
#include "records/record.hpp"

namespace tonearm {

struct Layout {
  // One of height, width and channels: a feature's value, else `fixed`, where zero is unknown.
  struct Extent {
    std::string key;
    size_t position = 0;
    int64_t fixed = 0;
  };

  // The records from `begin` to `end`, whose shard has a layout of its own.
  struct Exception {
    int64_t begin, end;
    std::shared_ptr<const Layout> layout;
  };

  const Layout &of(int64_t number) const;
  bool reads(std::string_view key) const;

  std::string image_key;
  // A record whose value under this key is "raw" is expected to hold raw pixels.
  std::string format_key;
  bool raw = false;
  RawFormat raw_format;
  std::array<Extent, 3> extents;
  Wrapping wrapping = Wrapping::none;
  Guesses guesses{};
  std::shared_ptr<Findings> findings = std::make_shared<Findings>();
  // In the order of their records.
  std::vector<Exception> exceptions{};
  Keeping keeping{};
  // How many bands raw pixels or a stack must have, or zero.
  int band_count = 0;
  // The features that are stacked to make the image, if there are several.
  std::vector<Layout> stack{};
};

// An image file, or raw pixels.
using StoredImage = std::variant<Bytes, RawImage>;

// `scratch` receives pixels that are stored as a list or as base64.
StoredImage find_image(const Layout &layout, Record &record, Buffer &scratch);
// With the layout of the record's own shard.
void open_image(const Layout &layout, int64_t number, Record &record, InputImage &input,
                Buffer &scratch);

} // namespace tonearm
