// A PNG, whose checksums are mended first so that changes reach the decoders.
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
  InputImage input({file.size() % 2 ? 3 : 1, false, true}, callbacks);
  input.open_encoded(file);
  sum_of(input.whole());
}

} // namespace tonearm
