// A PNG, whose checksums are mended first so that changes reach the decoders.
#include "codecs/examine.hpp"
#include "codecs/png/inflate.hpp"
#include "target.hpp"

namespace tonearm {

void examine(Bytes input) {
  std::vector<uint8_t> file(input.begin(), input.end());
  for (size_t at = 8; at + 12 <= file.size();) {
    const size_t length = load_big_endian32(&file[at]);
    if (length > file.size() - at - 12)
      break;
    const uint32_t checksum = __builtin_bswap32(zlib_crc32({&file[at + 4], length + 4}));
    std::memcpy(&file[at + 8 + length], &checksum, sizeof checksum);
    at += length + 12;
  }
  NoCallbacks callbacks;
  const std::optional<ImageHeader> header = read_header(file);
  InputImage image({file.size() % 2 ? 3 : 1, false, true}, callbacks);
  image.open_encoded(file, pixel_options(uint8_t(file.size() / 2) & ~8));
  sum_of(image.whole());
  require(!header || header->size == image.stored_size());
}

} // namespace tonearm
