// One value out of a zip file, or out of the middle of a Snappy page.
#pragma once

#include <optional>
#include <vector>

#include "base/buffer.hpp"
#include "base/bytes.hpp"

namespace tonearm {

// `stored` begins with the member's local header. The size and the CRC-32 are the directory's.
// What it returns lies in `stored` or in `buffer`. Throws BadRecord.
Bytes unzip(Bytes stored, uint32_t size, uint32_t checksum, Buffer &buffer);

// Snappy's output refers back to earlier output, but its compressor starts afresh every 64 KiB.
// Bytes [start, stop) of a page, decoded by themselves, give `skip` bytes and then one value.
struct SnappyRange {
  uint32_t start, stop, skip;
};

// For the values that lie at [starts, stops) in the page's output, in order and apart. The format
// does not promise fresh starts, so a range may reach back to the page's start. Throws BadRecord.
std::vector<SnappyRange> snappy_ranges(Bytes page, std::span<const uint32_t> starts,
                                       std::span<const uint32_t> stops);
// The value in such a range. What it returns lies in `buffer`. Throws BadRecord.
Bytes unsnap(Bytes range, uint32_t skip, uint32_t size, Buffer &buffer);

} // namespace tonearm
