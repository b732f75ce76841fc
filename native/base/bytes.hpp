// Views of untrusted bytes, and fixed-width numbers inside them.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace tonearm {

static_assert(std::endian::native == std::endian::little, "tonearm needs a little-endian CPU");

using Bytes = std::span<const uint8_t>;

template <typename T> T load(const uint8_t *at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

inline uint32_t load_big_endian32(const uint8_t *at) {
  return __builtin_bswap32(load<uint32_t>(at));
}

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

inline Bytes as_bytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t *>(text.data()), text.size()};
}

} // namespace tonearm
