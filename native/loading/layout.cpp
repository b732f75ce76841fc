#include "loading/layout.hpp"

namespace tonearm {
namespace {

using Extents = std::array<int64_t, 3>;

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

// A flat tensor says nothing of its picture's shape.
std::optional<Extents> extents_of(std::span<const int64_t> dimensions, PixelOrder order) {
  while (dimensions.size() > 3 && dimensions[0] == 1)
    dimensions = dimensions.subspan(1);
  if (dimensions.size() > 3)
    throw BadRecord(FailureKind::schema, "its tensor holds several images");
  if (dimensions.size() < 2)
    return std::nullopt;
  if (dimensions.size() == 2)
    return Extents{dimensions[0], dimensions[1], 1};
  if (order == PixelOrder::chw)
    return Extents{dimensions[1], dimensions[2], dimensions[0]};
  return Extents{dimensions[0], dimensions[1], dimensions[2]};
}

template <typename T> Bytes copy_numbers(const std::vector<T> &values, Buffer &buffer) {
  const size_t size = values.size() * sizeof(T);
  return {static_cast<uint8_t *>(std::memcpy(buffer.reserve(size), values.data(), size)), size};
}

} // namespace

void open_picture(const Layout &layout, Example &example, Picture &picture, Buffer &scratch) {
  const Feature &feature = example.get(layout.image_key);
  if (feature.count() == 0)
    throw BadRecord(FailureKind::schema, "it has no image under '" + layout.image_key + "'");
  if (feature.strings.size() > 1)
    throw BadRecord(FailureKind::schema, "it has " + std::to_string(feature.count()) +
                                             " images under '" + layout.image_key + "'");

  RawFormat format = layout.raw_format;
  std::optional<Extents> extents;
  Bytes pixels;
  if (feature.kind == Kind::floats) {
    pixels = copy_numbers(feature.floats, scratch);
    format.number = Number::float32;
  } else if (feature.kind == Kind::ints) {
    pixels = copy_numbers(feature.ints, scratch);
    format.number = Number::int64;
  } else if (layout.wrapping == Wrapping::tensor) {
    const Tensor tensor = parse_tensor(feature.strings[0]);
    pixels = tensor.content;
    format.number = tensor.number.value_or(format.number);
    extents = extents_of(tensor.dimensions, format.order);
  } else {
    pixels = feature.strings[0];
    if (layout.wrapping == Wrapping::base64)
      pixels = decode_base64(pixels, scratch);
  }
  if (feature.kind == Kind::bytes && !layout.raw && !is_marked_raw(layout, example))
    return picture.open_encoded(pixels);

  if (!extents)
    extents = {read_extent(layout.extents[0], example), read_extent(layout.extents[1], example),
               read_extent(layout.extents[2], example)};
  const auto [height, width, channels] = *extents;
  if (height == 0 || width == 0)
    throw BadRecord(FailureKind::schema, "it holds raw pixels but no height and width");
  picture.open_raw(pixels, format, checked_size(height, width), channels);
}

} // namespace tonearm
