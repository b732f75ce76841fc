#include "codecs/exif.hpp"

namespace tonearm {

int exif_orientation(Bytes tiff) {
  const bool big_endian = as_text(tiff).starts_with("MM");
  if (!big_endian && !as_text(tiff).starts_with("II"))
    return upright;
  // Zero beyond the end, which closes the search below.
  const auto number = [&](uint64_t at, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes && at + bytes <= tiff.size(); ++i)
      value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    return value;
  };

  constexpr uint64_t orientation_tag = 0x0112, long_type = 4, entry_bytes = 12;
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) == orientation_tag) {
      const uint64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
      return value >= 1 && value <= 8 ? int(value) : upright;
    }
  }
  return upright;
}

Image turn_upright(const Image &stored, int orientation, Buffer &buffer) {
  const auto [height, width] = stored.size;
  const auto [transposed, last_column_first, last_row_first] = turning_of(orientation);

  const Image turned = Image::in(
      buffer, {transposed ? Size{width, height} : stored.size, stored.channels, stored.depth});
  const size_t pixel = stored.pixel_bytes();
  for (int y = 0; y < height; ++y) {
    const int row = last_row_first ? height - 1 - y : y;
    const uint8_t *in = stored.row(y);
    if (!transposed && !last_column_first) {
      std::memcpy(turned.row(row), in, stored.row_bytes());
      continue;
    }
    for (int x = 0; x < width; ++x, in += pixel) {
      const int column = last_column_first ? width - 1 - x : x;
      uint8_t *out =
          transposed ? turned.row(column) + row * pixel : turned.row(row) + column * pixel;
      // A copy of known length needs no call.
      pixel == 3 ? std::memcpy(out, in, 3) : std::memcpy(out, in, pixel);
    }
  }
  return turned;
}

} // namespace tonearm
