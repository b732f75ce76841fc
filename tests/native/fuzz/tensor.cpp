// A TensorProto, read as an image in each pixel order, and the same bytes as base64.
#include "target.hpp"

namespace tonearm {

void examine(Bytes input) {
  Buffer scratch;
  try {
    require(decode_base64(input, scratch).size() <= input.size());
  } catch (const BadRecord &) {
  }
  require(parse_tensor(input).content.size() <= input.size());

  ExampleBuilder builder;
  builder.add("image", {Kind::bytes, {input}, {}, {}});
  const std::string payload = builder.finish() + std::string(Buffer::slack, 0);
  Example example;
  example.parse(as_bytes(payload).first(payload.size() - Buffer::slack));
  NoCallbacks callbacks;
  InputImage image({}, callbacks);
  Layout layout{"image",         "", true, {Number::uint8, PixelOrder(input.size() % 3)}, {},
                Wrapping::tensor};
  layout.pixels = pixel_options(uint8_t(input.size() / 3));
  open_image(layout, example, image, scratch);
  sum_of(image.whole());
}

} // namespace tonearm
