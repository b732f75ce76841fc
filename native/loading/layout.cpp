#include "loading/layout.hpp"

#include <cmath>

#include "codecs/channels.hpp"
#include "codecs/signatures.hpp"

namespace tonearm {
namespace {

using Extents = std::array<int64_t, 3>;

bool is_marked_raw(const Layout &layout, Record &record) {
  if (layout.format_key.empty())
    return false;
  const auto &values = record.get(layout.format_key).strings;
  return values.size() == 1 && (as_text(values[0]) == "raw" || as_text(values[0]) == "RAW");
}

int64_t read_extent(const Layout::Extent &extent, Record &record) {
  if (extent.key.empty())
    return extent.fixed;
  const auto &values = record.get(extent.key).ints;
  return extent.position < values.size() ? values[extent.position] : extent.fixed;
}

// A flat tensor says nothing of its image's shape.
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

bool has_length_of(const Extents &extents, size_t length, size_t value_bytes) {
  const auto [height, width, channels] = extents;
  const double plane = double(height) * double(width) * double(value_bytes);
  if (height <= 0 || width <= 0)
    return false;
  if (channels != 0)
    return plane * double(channels) == double(length);
  return plane == double(length) || 3 * plane == double(length) || 4 * plane == double(length);
}

// Among image files, a damaged one may have a tiny image's length by chance.
bool is_raw_among_files(const Extents &extents, size_t length, Number number) {
  constexpr double min_pixels = 64;
  return double(extents[0]) * double(extents[1]) >= min_pixels &&
         has_length_of(extents, length, bytes_of(number));
}

Number number_named(const Layout &layout, Record &record) {
  // In the order of Number.
  constexpr std::string_view names[] = {"uint8", "int8",  "uint16",  "int16",   "uint32",
                                        "int32", "int64", "float32", "float64", "float16"};
  if (layout.dtype_key.empty())
    return layout.raw_format.number;
  const auto &values = record.get(layout.dtype_key).strings;
  if (values.empty())
    return Number::uint8;
  const auto found = std::ranges::find(names, as_text(values[0]));
  if (found == std::end(names))
    throw BadRecord(FailureKind::schema, "its '" + layout.dtype_key + "' names no type of pixels");
  return Number(found - names);
}

bool has_varied_fourth_band(const RawImage &raw) {
  const size_t value = bytes_of(raw.format.number), pixels = raw.bytes.size() / value / 4;
  const bool planar = raw.format.order == PixelOrder::chw;
  const uint8_t *first = raw.bytes.data() + 3 * value * (planar ? pixels : 1);
  for (size_t i = 1; i < pixels; ++i)
    if (std::memcmp(first, first + i * value * (planar ? 1 : 4), value) != 0)
      return true;
  return false;
}

void require_no_band_lost(const RawImage &raw, const PixelOptions &pixels) {
  if (pixels.every_band || pixels.may_drop_bands || raw.format.has_alpha)
    return;
  if (raw.channels == 2 || raw.channels > 4 || (raw.channels == 4 && has_varied_fourth_band(raw)))
    throw UnsupportedRecord(FailureKind::bands,
                            "it has " + std::to_string(raw.channels) +
                                " bands, where the sampled images are gray or RGB");
}

} // namespace

StoredImage find_image(const Layout &layout, Record &record, Buffer &scratch) {
  const Feature &feature = record.get(layout.image_key);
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

  // The content decides between a file and raw pixels. What is expected only breaks a tie.
  const bool is_bytes = feature.kind == Kind::bytes;
  const bool expects_file = is_bytes && !layout.raw && !is_marked_raw(layout, record);
  const bool may_be_file = is_bytes && has_file_signature(pixels);
  if (may_be_file && (expects_file || is_surely_file(pixels)))
    return pixels;

  if (is_bytes && layout.wrapping != Wrapping::tensor)
    format.number = number_named(layout, record);
  const Extents stored{read_extent(layout.extents[0], record),
                       read_extent(layout.extents[1], record),
                       read_extent(layout.extents[2], record)};
  // A shape that the caller gave beats a tensor's own.
  const bool is_given = layout.extents[0].fixed != 0;
  if (!extents || (is_given && has_length_of(stored, pixels.size(), bytes_of(format.number))))
    extents = stored;
  // Among image files, only a mark or an exact length shows that a record is raw.
  if (expects_file
          ? !is_raw_among_files(*extents, pixels.size(), format.number)
          : may_be_file && !has_length_of(*extents, pixels.size(), bytes_of(format.number)))
    return pixels;

  const auto [height, width, channels] = *extents;
  if (height == 0 || width == 0)
    throw BadRecord(FailureKind::schema, "it holds raw pixels but no height and width");
  RawImage raw{pixels, format, checked_size(height, width), channels};
  raw.channels = checked_channels(raw);
  return raw;
}

namespace {

void require_bands(const Layout &layout, int found) {
  if (layout.band_count != 0 && found != layout.band_count)
    throw BadRecord(FailureKind::schema, "it has " + std::to_string(found) + " bands under '" +
                                             layout.image_key + "', where other records have " +
                                             std::to_string(layout.band_count));
}

void open_feature(const Layout &layout, Record &record, InputImage &input, Buffer &scratch) {
  const StoredImage stored = find_image(layout, record, scratch);
  if (const auto *raw = std::get_if<RawImage>(&stored)) {
    require_bands(layout, int(raw->channels));
    require_no_band_lost(*raw, layout.pixels);
    input.open_raw(*raw, layout.pixels);
  } else {
    input.open_encoded(std::get<Bytes>(stored), layout.pixels);
  }
}

void open_stack(const Layout &layout, Record &record, InputImage &input, Buffer &scratch) {
  const Depth depth = layout.pixels.every_bit ? Depth::float32 : Depth::uint8;
  Image stacked;
  int filled = 0, orientation = upright;
  for (const Layout &band : layout.stack) {
    const auto about = [&](const std::string &problem) {
      return "its band '" + band.image_key + "' " + problem;
    };
    Image pixels;
    try {
      open_feature(band, record, input, scratch);
      pixels = input.whole();
    } catch (const BadRecord &failure) {
      throw BadRecord(failure.kind, about("cannot be read: ") + failure.what());
    } catch (const UnsupportedRecord &failure) {
      throw UnsupportedRecord(failure.kind, about("cannot be read: ") + failure.what());
    }
    require_bands(band, pixels.channels);
    if (filled == 0) {
      if (int64_t(pixels.size.height) * pixels.size.width * layout.band_count >
          limits::image_pixels * colour_channels)
        throw BadRecord(FailureKind::over_limit,
                        "its bands, at four a pixel, are " + limits::over_image_pixels());
      stacked = Image::in(input.stacked(), {pixels.size, layout.band_count, depth});
      orientation = input.orientation();
    }
    if (pixels.size != stacked.size)
      throw BadRecord(FailureKind::schema,
                      about("is " + describe(pixels.size) + ", but '" + layout.stack[0].image_key +
                            "' is " + describe(stacked.size)));
    if (depth == Depth::uint8 && pixels.depth != depth)
      throw BadRecord(FailureKind::schema, about("holds wider numbers than in other records"));
    copy_bands(pixels, stacked, filled);
    filled += pixels.channels;
  }
  input.open_decoded(stacked, orientation);
}

} // namespace

void open_image(const Layout &layout, Record &record, InputImage &input, Buffer &scratch) {
  (layout.stack.empty() ? open_feature : open_stack)(layout, record, input, scratch);
}

} // namespace tonearm
