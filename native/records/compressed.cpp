#include "records/compressed.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/limits.hpp"
#include "codecs/png/inflate.hpp"

namespace tonearm {
namespace {

constexpr size_t zip_header_bytes = 30;
constexpr uint16_t zip_stored = 0, zip_deflated = 8;
// No input of one byte gives more than this.
constexpr uint64_t max_deflate_ratio = 1032, max_snappy_ratio = 22;
// Closer starts would take more memory to find, and save little.
constexpr uint32_t min_start_spacing = 256;

void require_within_limit(uint64_t size) {
  if (size > limits::record_bytes)
    throw BadRecord(FailureKind::over_limit, "the record is " + limits::over_record_bytes());
}

[[noreturn]] void bad_snappy() {
  throw BadRecord(FailureKind::framing, "its Snappy data is damaged");
}

// A run of `length` bytes: those that follow, or a copy of those `distance` back in the output.
struct Element {
  uint64_t length = 0;
  uint32_t distance = 0;
};

// Leaves `in` after the element's tag, and so at a literal's bytes.
Element take_element(Bytes &in) {
  const auto take = [&](size_t count) {
    if (in.size() < count)
      bad_snappy();
    uint32_t value = 0;
    for (size_t i = 0; i < count; ++i)
      value |= uint32_t(in[i]) << 8 * i;
    in = in.subspan(count);
    return value;
  };
  const uint32_t tag = take(1), kind = tag & 3, rest = tag >> 2;
  if (kind == 0)
    return {uint64_t(rest < 60 ? rest : take(rest - 59)) + 1};
  const Element copy = kind == 1 ? Element{(rest & 7) + 4, (rest >> 3) << 8 | take(1)}
                                 : Element{rest + 1, take(kind == 2 ? 2 : 4)};
  if (copy.distance == 0)
    bad_snappy();
  return copy;
}

} // namespace

Bytes unzip(Bytes stored, uint32_t size, uint32_t checksum, Buffer &buffer) {
  require_within_limit(size);
  if (stored.size() < zip_header_bytes || !as_text(stored).starts_with("PK\3\4"))
    throw BadRecord(FailureKind::framing, "its header is damaged");
  const uint16_t method = load<uint16_t>(&stored[8]);
  const size_t start = zip_header_bytes + load<uint16_t>(&stored[26]) + load<uint16_t>(&stored[28]);
  Bytes content = stored.subspan(std::min(start, stored.size()));
  if (method == zip_deflated && size <= max_deflate_ratio * content.size()) {
    thread_local Inflater inflater;
    const std::span out(buffer.reserve(size), size);
    if (!inflater.inflate(content, out, Inflater::Format::raw))
      throw BadRecord(FailureKind::checksum, "its compressed bytes are damaged");
    content = out;
  } else if (method != zip_stored || content.size() < size) {
    throw BadRecord(FailureKind::framing, "its header does not agree with the zip's directory");
  }
  if (zlib_crc32(content.first(size)) != checksum)
    throw BadRecord(FailureKind::checksum, "the checksum does not match");
  return content.first(size);
}

std::vector<SnappyRange> snappy_ranges(Bytes page, std::span<const uint32_t> starts,
                                       std::span<const uint32_t> stops) {
  struct Start {
    uint32_t in, out;
  };
  // The page begins with its length, as a varint.
  const auto last = std::ranges::find_if(page, [](uint8_t byte) { return byte < 0x80; });
  if (last == page.end() || page.size() > UINT32_MAX)
    bad_snappy();
  Bytes in(last + 1, page.end());
  const auto position = [&] { return uint32_t(page.size() - in.size()); };
  // The places from which no copy so far has reached back.
  std::vector<Start> fresh{{position(), 0}};
  std::vector<SnappyRange> ranges;
  for (uint64_t out = 0; ranges.size() < stops.size();) {
    if (stops[ranges.size()] <= out) {
      ranges.push_back({0, position(), 0});
      continue;
    }
    if (out >= uint64_t(fresh.back().out) + min_start_spacing)
      fresh.push_back({position(), uint32_t(out)});
    const auto [length, distance] = take_element(in);
    if (distance > out || (!distance && length > in.size()))
      bad_snappy();
    while (fresh.back().out > out - distance)
      fresh.pop_back();
    // A literal is needed only up to the value's end.
    while (!distance && ranges.size() < stops.size() && stops[ranges.size()] < out + length)
      ranges.push_back({0, uint32_t(position() + stops[ranges.size()] - out), 0});
    in = in.subspan(distance ? 0 : length);
    out += length;
  }
  for (size_t n = 0; n < ranges.size(); ++n) {
    const Start start = std::ranges::upper_bound(fresh, starts[n], {}, &Start::out)[-1];
    ranges[n] = {start.in, std::max(start.in, ranges[n].stop), starts[n] - start.out};
  }
  return ranges;
}

Bytes unsnap(Bytes range, uint32_t skip, uint32_t size, Buffer &buffer) {
  require_within_limit(size);
  const uint64_t total = uint64_t(skip) + size;
  if (total > max_snappy_ratio * range.size())
    bad_snappy();
  uint8_t *const out = buffer.reserve(total);
  for (uint64_t made = 0; made < total;) {
    const auto [whole, distance] = take_element(range);
    const size_t length = std::min(whole, total - made);
    if (distance > made || (!distance && length > range.size()))
      bad_snappy();
    if (!distance) {
      std::memcpy(out + made, range.data(), length);
      range = range.subspan(length);
    } else {
      // It may overlap what it copies, and then repeats it.
      for (size_t i = 0; i < length; ++i)
        out[made + i] = out[made + i - distance];
    }
    made += length;
  }
  return {out + skip, size};
}

} // namespace tonearm
