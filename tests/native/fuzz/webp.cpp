// Four bytes that choose a window, then a WebP. A window must be that part of what libwebp's plain
// call gives, before and after the file is marked as checked, and both must refuse the same files.
#include <webp/decode.h>

#include "codecs/examine.hpp"
#include "codecs/webp.hpp"
#include "target.hpp"

namespace tonearm {

void examine(Bytes choices) {
  if (choices.size() < 5)
    return;
  const Bytes encoded = choices.subspan(4);
  read_header(encoded);
  const std::optional<WebpHeader> header = read_webp_header(encoded);
  if (!header)
    return;
  const Size size = checked_size(header->size.height, header->size.width);
  Buffer their_memory, our_memory;
  const Image theirs = Image::in(their_memory, {size, header->has_alpha ? 4 : 3});
  const bool is_intact = (header->has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
      encoded.data(), encoded.size(), theirs.data, theirs.bytes(), int(theirs.stride));
  require(is_intact != is_refused(encoded));

  const Rect window = window_of(choices, size);
  SeekPointsInMemory store(1);
  for (int epoch = 0; epoch < 2; ++epoch)
    try {
      const Image ours = decode_webp(encoded, window, our_memory, {&store, encoded});
      require(is_intact && !store.points.empty());
      for (int y = 0; y < window.height; ++y)
        require(std::memcmp(ours.row(y), theirs.part(window).row(y), ours.row_bytes()) == 0);
    } catch (const BadRecord &) {
      require(!is_intact);
    }

  NoCallbacks callbacks;
  InputImage input({choices[0] % 2 ? 3 : 1, false, true}, callbacks);
  input.open_encoded(encoded, pixel_options(choices[1]));
  sum_of(input.whole());
}

} // namespace tonearm
