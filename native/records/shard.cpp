#include "records/shard.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "records/compressed.hpp"
#include "records/crc32c.hpp"
#include "records/framing.hpp"
#include "records/tar.hpp"

namespace tonearm {
namespace {

bool rises_within(std::span<const uint64_t> ends, size_t limit) {
  return std::ranges::is_sorted(ends) && (ends.empty() || ends.back() <= limit);
}

void check_range(const Shard &shard, size_t position, Bytes stored) {
  if (shard.encoding == Shard::Encoding::zip) {
    // Decoding checks it in any case. A download must be checked while it can be tried again.
    if (Buffer buffer; !shard.is_local)
      shard.decoded(position, stored, buffer);
    return;
  }
  if (shard.index.checksums.empty())
    return;
  TarSample sample;
  if (shard.encoding == Shard::Encoding::tar)
    sample.parse(stored);
  const uint32_t checksum = sample.members.empty() ? crc32c(stored) : sample.checksum();
  if (checksum != shard.index.checksums[position])
    throw BadRecord(FailureKind::shard_changed, "the file has changed since it was indexed");
}

} // namespace

void Column::require_rows(size_t count) const {
  const size_t values = ints.size() + floats.size() + text_ends.size();
  const bool fits =
      row_ends ? row_ends->size() == count && rises_within(*row_ends, values) : values == count;
  if (!fits || !rises_within(text_ends, text.size()))
    throw std::invalid_argument("a column needs a row for each record");
}

Bytes Column::string(size_t number) const {
  const uint64_t start = number ? text_ends[number - 1] : 0;
  return text.subspan(start, text_ends[number] - start);
}

void Column::read(size_t row, Feature &feature) const {
  const size_t first = !row_ends ? row : row ? (*row_ends)[row - 1] : 0;
  const size_t end = row_ends ? (*row_ends)[row] : row + 1;
  feature.reset(kind);
  if (kind == Kind::ints)
    feature.ints.assign(ints.begin() + first, ints.begin() + end);
  else if (kind == Kind::floats)
    feature.floats.assign(floats.begin() + first, floats.begin() + end);
  else
    for (size_t number = first; number < end; ++number)
      feature.strings.push_back(string(number));
}

void Shard::require_undamaged(size_t position) const {
  if (const auto known = index.damage.find(position); known != index.damage.end())
    throw BadRecord(format == Format::tfrecord ? FailureKind::framing : FailureKind::schema,
                    known->second);
}

Bytes Shard::checked_payload(size_t position, Bytes stored) const {
  if (stored.size() < range(position).size())
    throw BadRecord(FailureKind::shard_changed, "the file has been cut short since it was opened");
  if (format != Format::tfrecord) {
    check_range(*this, position, stored);
    return stored;
  }
  const Bytes payload = unframe(stored);
  if (load<uint32_t>(stored.last(footer_bytes).data()) != index.checksums[position])
    throw BadRecord(FailureKind::shard_changed, "the file has changed since it was opened");
  return payload;
}

Bytes Shard::payload(Bytes stored) const {
  return format == Format::tfrecord ? stored.subspan(header_bytes, stored.size() - framing_bytes)
                                    : stored;
}

Bytes Shard::decoded(size_t position, Bytes payload, Buffer &buffer) const {
  if (encoding == Encoding::zip)
    return unzip(payload, sizes[position], index.checksums[position], buffer);
  if (encoding == Encoding::snappy && sizes[position])
    return unsnap(payload, skips[position], sizes[position], buffer);
  return payload;
}

} // namespace tonearm
