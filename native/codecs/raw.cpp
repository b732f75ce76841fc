#include "codecs/raw.hpp"

#include "base/halves.hpp"

namespace tonearm {
namespace {

template <typename Stored>
Shape checked_shape(size_t byte_count, Size size, int64_t stated_channels) {
  const size_t plane_bytes = size_t(size.height) * size.width * sizeof(Stored);
  const int64_t channels = int64_t(byte_count / plane_bytes);
  if (byte_count % plane_bytes != 0 || (stated_channels != 0 && stated_channels != channels))
    throw BadRecord(FailureKind::schema,
                    "the image has " + std::to_string(byte_count) + " bytes, which is not " +
                        describe(size) +
                        (stated_channels ? "x" + std::to_string(stated_channels) : "") +
                        " values of " + std::to_string(8 * sizeof(Stored)) + " bits");
  if (channels != 1 && channels != 3 && channels != 4)
    throw BadRecord(FailureKind::schema, "the image has " + std::to_string(channels) +
                                             " channels, where gray, RGB and RGBA have 1, 3 and 4");
  return {size, int(channels), std::is_same_v<Stored, uint8_t> ? Depth::uint8 : Depth::float32};
}

template <typename Stored>
Image read_as(Bytes bytes, PixelOrder order, Size size, int64_t channels, Buffer &buffer) {
  using Value = std::conditional_t<std::is_same_v<Stored, uint8_t>, uint8_t, float>;
  const Shape shape = checked_shape<Stored>(bytes.size(), size, channels);
  if (shape.depth == Depth::uint8 && (order == PixelOrder::hwc || shape.channels == 1))
    return Image::packed(shape, const_cast<uint8_t *>(bytes.data()));

  const Image image = Image::in(buffer, shape);
  const size_t pixels = size_t(size.height) * size.width;
  const bool planar = order == PixelOrder::chw;
  const size_t step = (planar ? 1 : shape.channels) * sizeof(Stored);
  for (int c = 0; c < shape.channels; ++c) {
    const int stored = order == PixelOrder::hwc_bgr && shape.channels >= 3 && c < 3 ? 2 - c : c;
    const uint8_t *in = bytes.data() + stored * (planar ? pixels : 1) * sizeof(Stored);
    Value *out = image.row<Value>(0) + c;
    for (size_t i = 0; i < pixels; ++i)
      out[i * shape.channels] = Value(load<Stored>(in + i * step));
  }
  return image;
}

} // namespace

Image read_raw(Bytes bytes, RawFormat format, Size size, int64_t channels, Buffer &buffer) {
  // In the order of Number.
  constexpr decltype(&read_as<uint8_t>) readers[] = {
      read_as<uint8_t>, read_as<int8_t>,  read_as<uint16_t>, read_as<int16_t>, read_as<uint32_t>,
      read_as<int32_t>, read_as<int64_t>, read_as<float>,    read_as<double>,  read_as<Half>};
  return readers[int(format.number)](bytes, format.order, size, channels, buffer);
}

} // namespace tonearm
