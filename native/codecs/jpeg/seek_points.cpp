#include "codecs/jpeg/seek_points.hpp"

#include <optional>

namespace tonearm {
namespace {

// The stored form is the number of MCUs, then a word for each point but the first.
constexpr size_t header_bytes = sizeof(uint32_t), point_bytes = sizeof(uint64_t);
constexpr int position_bits = 28, dc_bits = 12, stored_components = 3;
constexpr int dc_offset = 1 << (dc_bits - 1);

McuStart unpacked(uint64_t word) {
  McuStart start{uint32_t(word % (1 << position_bits)), {}};
  word >>= position_bits;
  for (int component = 0; component < stored_components; ++component, word >>= dc_bits)
    start.dc[component] = int16_t(int(word % (1 << dc_bits)) - dc_offset);
  return start;
}

// Nothing for a start that does not fit, such as one of a CMYK image.
std::optional<uint64_t> packed(const McuStart &start) {
  uint64_t word = start.position;
  for (int component = 0; component < stored_components; ++component)
    word |= uint64_t(start.dc[component] + dc_offset) << (position_bits + component * dc_bits);
  return unpacked(word) == start ? std::optional(word) : std::nullopt;
}

} // namespace

bool SeekPoints::decode(const JpegScan &scan, size_t room, Bytes stored) {
  const size_t points = 1 + (room > header_bytes ? (room - header_bytes) / point_bytes : 0);
  const uint32_t last = scan.mcus() - 1;
  stride_ = uint32_t(last / points + 1);
  starts_.clear();
  if (stored.size() != header_bytes + last / stride_ * point_bytes ||
      load<uint32_t>(stored.data()) != scan.mcus() ||
      last / scan.interval_mcus() >= scan.intervals())
    return false;
  const uint32_t end = scan.interval_end(scan.intervals() - 1);
  starts_.resize(last / stride_ + 1);
  for (size_t number = 1; number < starts_.size(); ++number) {
    const McuStart start =
        unpacked(load<uint64_t>(&stored[header_bytes + (number - 1) * point_bytes]));
    if (start.position <= starts_[number - 1].position || start.position >= end) {
      starts_.clear();
      return false;
    }
    starts_[number] = start;
  }
  return true;
}

Bytes SeekPoints::encode(std::span<const McuStart> starts) {
  const auto mcus = uint32_t(starts.size());
  encoded_.resize(header_bytes + (mcus - 1) / stride_ * point_bytes);
  std::memcpy(encoded_.data(), &mcus, header_bytes);
  for (size_t mcu = stride_, at = header_bytes; mcu < mcus; mcu += stride_, at += point_bytes) {
    const std::optional<uint64_t> word = packed(starts[mcu]);
    if (!word)
      return {};
    std::memcpy(&encoded_[at], &*word, point_bytes);
  }
  return encoded_;
}

} // namespace tonearm
