// A shard. Its index must account for every byte, whatever they are.
#include "records/framing.hpp"
#include "records/crc32c.hpp"
#include "records/scan.hpp"
#include "target.hpp"

namespace tonearm {

// A fuzzer cannot forge a checksum, so it asks for a length's by writing "sum!" in its place.
std::vector<uint8_t> with_checksums(Bytes input) {
  std::vector<uint8_t> shard(input.begin(), input.end());
  const std::string_view text = as_text(input);
  for (size_t at = text.find("sum!", 8); at != text.npos; at = text.find("sum!", at + 4)) {
    const uint32_t checksum = masked_crc32c({&shard[at - 8], 8});
    std::memcpy(&shard[at], &checksum, sizeof checksum);
  }
  return shard;
}

void examine(Bytes given) {
  const std::vector<uint8_t> shard = with_checksums(given);
  const Bytes input = shard;
  for (const bool check_payloads : {false, true}) {
    LabelRows labels({"a"}, {});
    const ShardIndex index = scan_shard(
        InMemory(input, input.size() % 2), check_payloads, [] {},
        input.size() % 3 ? &labels : nullptr);
    require(labels.row_numbers().size() <= index.checksums.size());
    require(index.offsets.size() == index.checksums.size() + 1);
    require(index.offsets.front() == 0 && index.offsets.back() == input.size());
    for (size_t record = 0; record < index.checksums.size(); ++record) {
      const uint64_t start = index.offsets[record], stop = index.offsets[record + 1];
      require(start < stop);
      try {
        unframe(input.subspan(start, stop - start));
      } catch (const BadRecord &) {
        require(!check_payloads || index.damage.contains(record));
      }
    }
  }
}

} // namespace tonearm
