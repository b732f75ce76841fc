#include "loading/layout.hpp"

namespace tonearm {
namespace {

bool is_marked_raw(const Layout &layout, Example &example) {
  if (layout.format_key.empty())
    return false;
  const auto &values = example.get(layout.format_key).strings;
  return values.size() == 1 && (as_text(values[0]) == "raw" || as_text(values[0]) == "RAW");
}

int64_t read_extent(const Layout::Extent &extent, Example &example) {
  if (extent.key.empty())
    return extent.fixed;
  const auto &values = example.get(extent.key).ints;
  return extent.position < values.size() ? values[extent.position] : extent.fixed;
}

template <typename T> Bytes copy_numbers(const std::vector<T> &values, Buffer &buffer) {
  const size_t size = values.size() * sizeof(T);
  return {static_cast<uint8_t *>(std::memcpy(buffer.reserve(size), values.data(), size)), size};
}

} // namespace

void open_picture(const Layout &layout, Example &example, Picture &picture, Buffer &numbers) {
  const Feature &feature = example.get(layout.image_key);
  if (feature.count() == 0)
    throw BadRecord("it has no image under '" + layout.image_key + "'");
  if (feature.strings.size() > 1)
    throw BadRecord("it has " + std::to_string(feature.count()) + " images under '" +
                    layout.image_key + "'");

  RawFormat format = layout.raw_format;
  Bytes pixels;
  if (feature.kind == Kind::bytes) {
    pixels = feature.strings[0];
    if (!layout.raw && !is_marked_raw(layout, example))
      return picture.open_encoded(pixels);
  } else if (feature.kind == Kind::floats) {
    pixels = copy_numbers(feature.floats, numbers);
    format.number = Number::float32;
  } else {
    pixels = copy_numbers(feature.ints, numbers);
    format.number = Number::int64;
  }

  const int64_t height = read_extent(layout.extents[0], example);
  const int64_t width = read_extent(layout.extents[1], example);
  if (height == 0 || width == 0)
    throw BadRecord("it holds raw pixels but no height and width");
  picture.open_raw(pixels, format, checked_size(height, width),
                   read_extent(layout.extents[2], example));
}

} // namespace tonearm
