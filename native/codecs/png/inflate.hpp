// zlib streams of known size, through libdeflate where the build found it.
#pragma once

#include <memory>
#include <string>

#include "base/bytes.hpp"

namespace tonearm {

class Inflater {
public:
  // A zip's members have no header and no checksum of their own.
  enum class Format { zlib, raw };

  Inflater();
  ~Inflater();

  // Whether `stream` is intact and fills `out` exactly.
  bool inflate(Bytes stream, std::span<uint8_t> out, Format format = Format::zlib);

private:
  struct State;
  std::unique_ptr<State> state_;
};

// The checksum of PNG chunks and zip members, which is not TFRecord's CRC32C.
uint32_t zlib_crc32(Bytes bytes);

std::string inflate_library();

} // namespace tonearm
