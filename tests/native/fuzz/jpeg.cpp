// Five bytes that choose a window and the options, then a JPEG. Our decoders must give libjpeg's
// pixels, from the top and from seek points, and every way of reading must refuse the same files.
#include "codecs/jpeg/jpeg.hpp"
#include "base/cpu.hpp"
#include "target.hpp"

namespace tonearm {

// Every pixel, as RGB, or nothing for a bad file.
std::optional<std::string> outcome(Bytes encoded, Rect window, JpegOptions options,
                                   SeekPointStore *store) {
  static JpegDecoders decoders;
  decoders.seek_points = store;
  try {
    Buffer buffer;
    const Image image = Jpeg(encoded).decode(window, options, buffer, decoders).pixels;
    std::string pixels;
    for (int y = 0; y < image.size.height; ++y)
      for (size_t i = 0; i < image.row_bytes(); ++i)
        pixels.append(image.channels == 1 ? 3 : 1, char(image.row(y)[i]));
    return pixels;
  } catch (const BadRecord &) {
    return std::nullopt;
  }
}

void compare_with_libjpeg(Bytes encoded, Rect window, JpegOptions options, uint8_t choice) {
  SeekPointsInMemory store(4 * choice);
  const auto ours = outcome(encoded, window, options, &store);
  require(!ours == is_refused(encoded));
  require(outcome(encoded, window, options, &store) == ours);
  JpegOptions plain = options;
  plain.only_libjpeg = true;
  require(outcome(encoded, window, plain, nullptr) == ours);

  // The store's checksum keeps out wrong points. Any that passed it must still be safe to use.
  if (!store.points.empty()) {
    store.points[encoded.size() % store.points.size()] ^= encoded[encoded.size() / 2];
    require(outcome(encoded, window, options, &store).has_value());
  }
}

void examine(Bytes choices) {
  if (choices.size() < 6)
    return;
  const Bytes encoded = choices.subspan(5);
  const int options = choices[4];
  cpu::allow_vector_code(options < 128   ? cpu::VectorCode::avx512
                         : options < 224 ? cpu::VectorCode::avx2
                                         : cpu::VectorCode::none);
  NoCallbacks callbacks;
  read_header(encoded);
  InputImage input({options & 1 ? 1 : 3, bool(options & 2), bool(options & 4), true}, callbacks);
  input.open_encoded(encoded);
  const int reduction = input.may_reduce() ? 1 << (options >> 3 & 3) : 1;
  const int height = (input.size().height + reduction - 1) / reduction;
  const int width = (input.size().width + reduction - 1) / reduction;
  const Rect window = window_of(choices, {height, width});
  if (input.may_reduce())
    compare_with_libjpeg(encoded, window, {options & 1 ? 1 : 3, bool(options & 2), reduction},
                         choices[0] ^ choices[3]);
  const Image pixels = input.read(window, reduction);
  require(pixels.size == window.size());
  sum_of(pixels);
  sum_of(input.whole());
}

} // namespace tonearm
