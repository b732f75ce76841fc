#include "loading/layout.hpp"

#include <cmath>

#include "codecs/channels.hpp"
#include "codecs/raw_evidence.hpp"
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
bool could_be_raw(const Extents &extents, size_t length, bool is_among_files) {
  constexpr double min_pixels = 64;
  if (is_among_files && double(extents[0]) * double(extents[1]) < min_pixels)
    return false;
  return std::ranges::any_of(std::array{1, 2, 4, 8}, [&](size_t value_bytes) {
    return has_length_of(extents, length, value_bytes);
  });
}

// Whether there are fractions and no value beyond 1. Other images end this at once.
bool holds_unit_floats(const Image &image) {
  bool has_fraction = false;
  for (int y = 0; y < image.size.height; ++y)
    for (const float value : std::span(image.row<float>(y), image.row_values())) {
      if (std::abs(value) > 1.001f)
        return false;
      has_fraction |= std::abs(value) > 0.02f && std::abs(value) < 0.98f;
    }
  return has_fraction;
}

} // namespace

const Layout &Layout::of(int64_t number) const {
  const auto found = std::ranges::upper_bound(exceptions, number, {}, &Exception::end);
  return found != exceptions.end() && found->begin <= number ? *found->layout : *this;
}

bool Layout::reads(std::string_view key) const {
  return key == image_key ||
         std::ranges::any_of(stack, [&](const Layout &band) { return key == band.image_key; });
}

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
  bool tensor_has_type = false;
  if (feature.kind == Kind::floats) {
    pixels = copy_numbers(feature.floats, scratch);
    format.number = Number::float32;
  } else if (feature.kind == Kind::ints) {
    pixels = copy_numbers(feature.ints, scratch);
    format.number = Number::int64;
  } else if (layout.wrapping == Wrapping::tensor) {
    const Tensor tensor = parse_tensor(feature.strings[0]);
    pixels = tensor.content;
    tensor_has_type = tensor.number.has_value();
    format.number = tensor.number.value_or(format.number);
    extents = extents_of(tensor.dimensions, format.order);
  } else {
    pixels = feature.strings[0];
    if (layout.wrapping == Wrapping::base64)
      pixels = decode_base64(pixels, scratch);
  }

  // The content decides between a file and raw pixels. What is expected only settles a doubt.
  const bool is_bytes = feature.kind == Kind::bytes, is_typed = !is_bytes || tensor_has_type;
  const bool expects_file = is_bytes && !layout.raw && !is_marked_raw(layout, record);
  const bool may_be_file = is_bytes && has_file_signature(pixels);
  if (may_be_file && (expects_file || is_surely_file(pixels)))
    return pixels;

  const Extents stated{read_extent(layout.extents[0], record),
                       read_extent(layout.extents[1], record),
                       read_extent(layout.extents[2], record)};
  // A shape that the caller gave beats a tensor's own.
  const bool is_given = layout.extents[0].fixed != 0;
  if (!extents || (is_given && has_length_of(stated, pixels.size(), bytes_of(format.number))))
    extents = stated;
  if ((may_be_file || expects_file) && !could_be_raw(*extents, pixels.size(), expects_file))
    return pixels;

  const auto [height, width, channels] = *extents;
  if (height == 0 || width == 0)
    throw BadRecord(FailureKind::schema, "it holds raw pixels but no height and width");
  return checked_against(layout.guesses, {pixels, format, checked_size(height, width), channels},
                         is_typed);
}

namespace {

void require_bands(const Layout &layout, int found) {
  if (layout.band_count != 0 && found != layout.band_count)
    throw BadRecord(FailureKind::schema, "it has " + std::to_string(found) + " bands under '" +
                                             layout.image_key + "', where other records have " +
                                             std::to_string(layout.band_count));
}

void open_feature(const Layout &layout, Record &record, InputImage &input, Buffer &scratch,
                  Findings &findings) {
  const StoredImage stored = find_image(layout, record, scratch);
  if (const auto *raw = std::get_if<RawImage>(&stored)) {
    require_bands(layout, int(raw->channels));
    input.open_raw(*raw);
    if (!layout.keeping.every_band)
      findings.look_for(Finding::fourth_band, [&] { return has_varied_fourth_band(*raw); });
  } else {
    const Bytes file = std::get<Bytes>(stored);
    input.open_encoded(file, layout.keeping);
    findings.look_for(Finding::wide_samples,
                      [&] { return !input.has_floats() && has_wide_samples(file); });
    if (layout.keeping.every_bit)
      findings.look_for(Finding::narrow_samples, [&] { return !has_wide_samples(file); });
  }
}

void open_stack(const Layout &layout, int64_t number, Record &record, InputImage &input,
                Buffer &scratch) {
  const Depth depth = layout.raw_format.as_floats ? Depth::float32 : Depth::uint8;
  Image stacked;
  int filled = 0, orientation = upright;
  for (const Layout &band : layout.stack) {
    const auto about = [&](const std::string &problem) {
      return "its band '" + band.image_key + "' " + problem;
    };
    Image pixels;
    try {
      open_feature(band.of(number), record, input, scratch, *layout.findings);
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

void open_image(const Layout &layout, int64_t number, Record &record, InputImage &input,
                Buffer &scratch) {
  Findings &findings = *layout.findings;
  if (layout.stack.empty())
    open_feature(layout.of(number), record, input, scratch, findings);
  else
    open_stack(layout, number, record, input, scratch);
  findings.look_for(Finding::unit_floats,
                    [&] { return input.has_floats() && holds_unit_floats(input.whole()); });
}

} // namespace tonearm
