#pragma once

#include "base/bytes.hpp"

namespace tonearm {

uint32_t crc32c(Bytes bytes);

// The form in which TFRecord stores a checksum.
inline uint32_t masked_crc32c(Bytes bytes) { return std::rotr(crc32c(bytes), 15) + 0xA282EAD8u; }

} // namespace tonearm
