#include "targets/masks.hpp"

#include <cmath>
#include <sstream>

#include "base/halves.hpp"

namespace tonearm {
namespace {

// Beyond this, the float that carries a wide id would round it.
constexpr float largest_exact_id = 1 << 24;

template <typename T> Bytes copy_numbers(const std::vector<T> &values, Buffer &buffer) {
  const size_t size = values.size() * sizeof(T);
  return {static_cast<uint8_t *>(std::memcpy(buffer.reserve(size), values.data(), size)), size};
}

// Calls `visit(pixel)` for each pixel in order. The last of two or four channels is alpha.
template <typename T, typename Visit> void for_each_pixel_as(const Image &image, Visit visit) {
  const size_t colours = image.channels < 3 ? 1 : 3;
  for (int y = 0; y < image.size.height; ++y)
    for (int x = 0; x < image.size.width; ++x)
      visit(std::span<const T>(image.row<T>(y) + x * image.channels, colours));
}

template <typename Visit> void for_each_pixel(const Image &image, Visit visit) {
  if (image.depth == Depth::uint8)
    for_each_pixel_as<uint8_t>(image, visit);
  else
    for_each_pixel_as<float>(image, visit);
}

std::string describe_colour(uint32_t colour) {
  return "(" + std::to_string(colour >> 16) + ", " + std::to_string(colour >> 8 & 255) + ", " +
         std::to_string(colour & 255) + ")";
}

// A scaled side may have been rounded either way.
bool is_scaled(Size mask, Size input, double scale) {
  return std::abs(mask.height - input.height * scale) < 1 &&
         std::abs(mask.width - input.width * scale) < 1;
}

std::string about_scale(Size mask, Size input, double expected) {
  std::ostringstream text;
  const double found = double(mask.width) / input.width;
  if (expected != 1)
    text << ", and masks are read at a scale of " << expected;
  else if (is_scaled(mask, input, found))
    text << ". If every mask covers its image at that scale, pass Mask(key, scale=" << found
         << ") or Objects(..., mask_scale=" << found << ")";
  return text.str();
}

} // namespace

void MaskReader::take_feature(Record &record, Size input) {
  input_ = input;
  const auto scaled = [&](int side) { return std::max(int(std::lround(side * layout_.scale)), 1); };
  stored_size_ = {scaled(input.height), scaled(input.width)};
  const Feature &feature = record.get(layout_.key);
  stored_ = feature.strings;
  raw_ = layout_.raw || feature.kind != Kind::bytes;
  format_ = layout_.raw_format;
  if (!feature.floats.empty()) {
    stored_.push_back(copy_numbers(feature.floats, numbers_));
    format_.number = Number::float32;
  } else if (!feature.ints.empty()) {
    stored_.push_back(copy_numbers(feature.ints, numbers_));
    format_.number = Number::int64;
  } else if (layout_.wrapping == Wrapping::tensor) {
    for (Bytes &value : stored_) {
      const Tensor tensor = parse_tensor(value);
      value = tensor.content;
      raw_ = tensor.number.has_value();
      format_.number = tensor.number.value_or(format_.number);
      // The same number of values could otherwise be read with the wrong width.
      const std::array<int64_t, 2> sides{stored_size_.height, stored_size_.width};
      const auto &shape = tensor.dimensions;
      if (shape.size() > 1 &&
          std::search(shape.begin(), shape.end(), sides.begin(), sides.end()) == shape.end())
        throw BadRecord(FailureKind::annotation, "the tensor under '" + layout_.key +
                                                     "' is not of the mask's size, " +
                                                     describe(stored_size_));
    }
  }
}

Image MaskReader::decode(Bytes stored, const std::string &what) {
  const std::string mask = what + " under '" + layout_.key + "'";
  Image values;
  try {
    if (layout_.wrapping == Wrapping::base64)
      stored = decode_base64(stored, unwrapped_);
    const bool wants_colours = !layout_.colours.empty();
    if (raw_)
      values = read_raw({stored, format_, stored_size_}, decoded_);
    else if (is_png(stored))
      values =
          png_.decode(stored, decoded_, wants_colours ? PngValues::levels : PngValues::indices);
    else
      values = callbacks_.decode_mask(stored, wants_colours, decoded_);
  } catch (const Failure &failure) {
    throw BadRecord(FailureKind::annotation, mask + " cannot be read: " + failure.what());
  }
  if (!is_scaled(values.size, input_, layout_.scale))
    throw BadRecord(FailureKind::annotation, mask + " is " + describe(values.size) +
                                                 ", but the image is " + describe(input_) +
                                                 about_scale(values.size, input_, layout_.scale));
  return values.size == input_ ? values : at_image_size(values);
}

// Each of the image's pixels takes the value under its centre.
Image MaskReader::at_image_size(const Image &values) {
  const Image rescaled = Image::in(rescaled_, {input_, values.channels, values.depth});
  const size_t pixel = values.pixel_bytes();
  uint8_t *out = rescaled.data;
  const auto under = [](int64_t at, int64_t from, int64_t to) {
    return (2 * at + 1) * from / (2 * to);
  };
  std::vector<size_t> offsets;
  for (int x = 0; x < input_.width; ++x)
    for (size_t byte = 0; byte < pixel; ++byte)
      offsets.push_back(under(x, values.size.width, input_.width) * pixel + byte);
  for (int y = 0; y < input_.height; ++y) {
    const uint8_t *row = values.row<uint8_t>(int(under(y, values.size.height, input_.height)));
    for (const size_t offset : offsets)
      *out++ = row[offset];
  }
  return rescaled;
}

template <typename Id> const uint8_t *MaskReader::to_ids(const Image &values) {
  const std::string mask = "the mask under '" + layout_.key + "'";
  uint8_t *const ids = ids_.reserve(size_t(input_.height) * input_.width * sizeof(Id));
  Id *out = reinterpret_cast<Id *>(ids);
  auto known = layout_.colours.end();
  for_each_pixel(values, [&](auto pixel) {
    const float first = pixel[0], second = pixel[pixel.size() / 2], third = pixel.back();
    if (!layout_.colours.empty()) {
      const uint32_t colour =
          nearest_level(first) << 16 | nearest_level(second) << 8 | nearest_level(third);
      if (known == layout_.colours.end() || known->first != colour)
        known = layout_.colours.find(colour);
      if (known == layout_.colours.end())
        throw BadRecord(FailureKind::annotation, mask + " has the colour " +
                                                     describe_colour(colour) +
                                                     ", which is not in its table");
      *out++ = Id(known->second);
      return;
    }
    if (!(std::abs(first) < largest_exact_id) || first != std::floor(first))
      throw BadRecord(FailureKind::annotation,
                      mask + " holds " + std::to_string(first) + ", which is not a class id");
    if (first != second || first != third)
      throw UnsupportedRecord(FailureKind::annotation,
                              mask + " is in colour. Give the colour of each class "
                                     "as Mask(key, colours=...)");
    if (layout_.binary) {
      if (first != 0 && first != 255)
        throw UnsupportedRecord(FailureKind::annotation,
                                mask + " holds " + std::to_string(int(first)) +
                                    ", where others hold only 0 and 255. If these are class ids, "
                                    "pass Mask(key, binary=False)");
      *out++ = Id(first != 0);
      return;
    }
    if (sizeof(Id) == 1 && (first < 0 || first > 255))
      throw UnsupportedRecord(FailureKind::annotation,
                              mask + " holds " + std::to_string(int(first)) +
                                  ", which uint8 cannot. Pass Mask(key, wide=True)");
    *out++ = Id(first);
  });
  return ids;
}

const uint8_t *MaskReader::class_ids(Record &record, Size input) {
  take_feature(record, input);
  if (stored_.size() != 1)
    throw BadRecord(FailureKind::annotation, "it has " + std::to_string(stored_.size()) +
                                                 " masks under '" + layout_.key + "', not one");
  const Image values = decode(stored_[0], "the mask");
  if (layout_.wide)
    return to_ids<int32_t>(values);
  const bool is_plain = values.depth == Depth::uint8 && values.channels == 1 && values.is_packed();
  return is_plain && layout_.colours.empty() && !layout_.binary ? values.data
                                                                : to_ids<uint8_t>(values);
}

void MaskReader::find_instances(Record &record, size_t count, Size input) {
  take_feature(record, input);
  // One value may hold them all, one after another.
  const size_t each = size_t(stored_size_.height) * stored_size_.width * bytes_of(format_.number);
  if (raw_ && stored_.size() == 1 && stored_[0].size() % each == 0) {
    const Bytes all = stored_[0];
    stored_.clear();
    for (size_t at = 0; at < all.size(); at += each)
      stored_.push_back(all.subspan(at, each));
  }
  if (stored_.size() != count)
    throw BadRecord(FailureKind::annotation,
                    "its lists have unequal lengths: " + std::to_string(count) + " boxes, and " +
                        std::to_string(stored_.size()) + " masks under '" + layout_.key + "'");
}

const uint8_t *MaskReader::instance(size_t object) {
  const Image values = decode(stored_.at(object), "the mask of object " + std::to_string(object));
  const size_t pixels = size_t(input_.height) * input_.width;
  uint8_t *const inside = ids_.reserve(pixels), *out = inside;
  if (values.depth == Depth::uint8 && values.channels == 1 && values.is_packed())
    std::transform(values.data, values.data + pixels, out,
                   [](uint8_t value) { return value != 0; });
  else
    for_each_pixel(values, [&](auto pixel) {
      *out++ = std::ranges::any_of(pixel, [](auto value) { return value != 0; });
    });
  return inside;
}

} // namespace tonearm
