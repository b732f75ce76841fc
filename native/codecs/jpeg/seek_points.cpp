#include "codecs/jpeg/seek_points.hpp"

#include <optional>

namespace tonearm {
namespace {

// The stored form is checked(), then a word for each point but the first.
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

void SeekPoints::clear(const JpegScan &scan, size_t room) {
  const size_t points = 1 + (room > header_bytes ? (room - header_bytes) / point_bytes : 0);
  stride_ = uint32_t((scan.mcus() + points - 1) / points);
  checked_ = 0;
  starts_.assign(1, McuStart());
}

void SeekPoints::decode(const JpegScan &scan, Bytes stored) {
  if (stored.size() < header_bytes)
    return;
  const uint32_t checked = load<uint32_t>(stored.data());
  if (checked == 0 || checked > scan.mcus() ||
      (checked - 1) / scan.interval_mcus() >= scan.intervals() ||
      stored.size() != header_bytes + (checked - 1) / stride_ * point_bytes)
    return;
  for (size_t at = header_bytes; at < stored.size(); at += point_bytes) {
    const McuStart start = unpacked(load<uint64_t>(&stored[at]));
    if (start.position <= starts_.back().position ||
        start.position >= scan.interval_end(scan.intervals() - 1))
      return starts_.resize(1);
    starts_.push_back(start);
  }
  checked_ = checked;
}

Bytes SeekPoints::encode() {
  encoded_.resize(header_bytes + (starts_.size() - 1) * point_bytes);
  std::memcpy(encoded_.data(), &checked_, header_bytes);
  for (size_t number = 1; number < starts_.size(); ++number) {
    const std::optional<uint64_t> word = packed(starts_[number]);
    if (!word)
      return {};
    std::memcpy(&encoded_[header_bytes + (number - 1) * point_bytes], &*word, point_bytes);
  }
  return encoded_;
}

void SeekPoints::extend(std::span<const McuStart> found) {
  checked_ = uint32_t((starts_.size() - 1) * stride_ + found.size());
  for (size_t at = stride_; at < found.size(); at += stride_)
    starts_.push_back(found[at]);
}

} // namespace tonearm
