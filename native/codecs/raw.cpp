#include "codecs/raw.hpp"

namespace tonearm {
namespace {

template <typename Stored, typename Value> Image read_as(const RawImage &input, Buffer &buffer) {
  const Bytes bytes = input.bytes;
  const PixelOrder order = input.format.order;
  const Shape shape{input.size, checked_channels(input),
                    std::is_same_v<Value, uint8_t> ? Depth::uint8 : Depth::float32};
  if (shape.depth == Depth::uint8 && (order == PixelOrder::hwc || shape.channels == 1))
    return Image::packed(shape, const_cast<uint8_t *>(bytes.data()));

  const Image image = Image::in(buffer, shape);
  const size_t pixels = size_t(shape.size.height) * shape.size.width;
  if (order == PixelOrder::hwc || shape.channels == 1) {
    Value *out = image.row<Value>(0);
    for (size_t i = 0; i < pixels * shape.channels; ++i)
      out[i] = Value(load<Stored>(bytes.data() + i * sizeof(Stored)));
    return image;
  }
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

int checked_channels(const RawImage &input) {
  const size_t byte_count = input.bytes.size(), value_bytes = bytes_of(input.format.number);
  const size_t plane_bytes = size_t(input.size.height) * input.size.width * value_bytes;
  const int64_t channels = int64_t(byte_count / plane_bytes), declared = input.channels;
  if (channels == 0 || byte_count % plane_bytes != 0 || (declared != 0 && declared != channels))
    throw BadRecord(FailureKind::schema,
                    "the image has " + std::to_string(byte_count) + " bytes, which is not " +
                        describe(input.size) + (declared ? "x" + std::to_string(declared) : "") +
                        " values of " + std::to_string(8 * value_bytes) + " bits");
  if (channels > max_channels)
    throw BadRecord(FailureKind::over_limit, "the image has " + std::to_string(channels) +
                                                 " bands, over the limit of " +
                                                 std::to_string(max_channels));
  return int(channels);
}

Image read_raw(const RawImage &input, Buffer &buffer) {
  if (input.format.number == Number::uint8)
    return read_as<uint8_t, uint8_t>(input, buffer);
  return with_type(input.format.number,
                   [&]<typename Stored>(Stored) { return read_as<Stored, float>(input, buffer); });
}

} // namespace tonearm
