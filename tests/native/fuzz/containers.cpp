// A tar, a zip's member or a Snappy page, as the first byte chooses.
#include <algorithm>
#include <cstdio>
#include <numeric>

#include "records/compressed.hpp"
#include "records/tar.hpp"
#include "target.hpp"

namespace tonearm {

// A fuzzer cannot forge a checksum, so it asks for a header's by writing "sum!" in its place.
std::vector<uint8_t> with_checksums(Bytes input) {
  std::vector<uint8_t> tar(input.begin(), input.end());
  for (size_t at = 0; at + 512 <= tar.size(); at += 512)
    if (as_text(input.subspan(at + 148)).starts_with("sum!")) {
      std::fill_n(&tar[at + 148], 8, ' ');
      const unsigned sum = std::accumulate(&tar[at], &tar[at] + 512, 0u);
      std::snprintf(reinterpret_cast<char *>(&tar[at + 148]), 8, "%06o", sum & 0777777);
    }
  return tar;
}

// Each sample that the index calls whole must read back as it was indexed.
void examine_tar(Bytes tar) {
  const TarIndex index =
      scan_tar(InMemory(tar, false), {{"jpg"}, TarOptions::Members::all, true}, [] {});
  for (const TarRecords *records : {&index.samples, &index.members})
    for (size_t n = 0; n < records->starts.size(); ++n)
      require(records->damage.contains(n) ||
              (records->starts[n] <= records->stops[n] && records->stops[n] <= tar.size()));
  const TarRecords &samples = index.samples;
  require(index.labels.ends.size() == samples.starts.size());
  require(index.broken.empty() || !samples.damage.empty());
  TarSample sample;
  for (size_t n = 0; n < samples.starts.size(); ++n) {
    if (samples.damage.contains(n))
      continue;
    try {
      sample.parse(tar.subspan(samples.starts[n], samples.stops[n] - samples.starts[n]));
    } catch (const BadRecord &) {
      require(false);
    }
    require(sample.checksum() == samples.checksums[n]);
  }
  sample.parse(tar);
}

// A value from its own range must be that part of the page's whole output.
void examine_snappy(Bytes page, uint32_t step) {
  std::vector<uint32_t> starts, stops;
  for (uint32_t n = 0; n < 8; ++n) {
    starts.push_back(n * step + n % 3);
    stops.push_back((n + 1) * step);
  }
  const std::vector<SnappyRange> ranges = snappy_ranges(page, starts, stops);
  Buffer first, second;
  try {
    const Bytes whole = unsnap(page.subspan(ranges[0].start), 0, stops.back(), first);
    for (size_t n = 0; n < ranges.size(); ++n) {
      const auto [start, stop, skip] = ranges[n];
      require(start <= stop && stop <= page.size());
      const uint32_t size = stops[n] - starts[n];
      const Bytes value = unsnap(page.subspan(start, stop - start), skip, size, second);
      require(std::ranges::equal(value, whole.subspan(starts[n], size)));
    }
  } catch (const BadRecord &) {
    require(false);
  }
}

void examine(Bytes input) {
  if (input.size() < 9)
    return;
  const uint32_t size = load<uint32_t>(&input[1]), checksum = load<uint32_t>(&input[5]);
  const Bytes content = input.subspan(9);
  Buffer buffer;
  if (input[0] % 4 == 0)
    examine_tar(with_checksums(content));
  else if (input[0] % 4 == 1)
    require(unzip(content, size, checksum, buffer).size() == size);
  else if (input[0] % 4 == 2)
    examine_snappy(content, 3 + size % 1024);
  else
    require(unsnap(content, checksum % 1024, size, buffer).size() == size);
}

} // namespace tonearm
