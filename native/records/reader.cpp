#include "records/reader.hpp"

#include "base/errors.hpp"
#include "base/limits.hpp"
#include "records/framing.hpp"

namespace tonearm {
namespace {

constexpr uint64_t longest_joint_read = 128 << 10;
constexpr size_t cache_line = 64, max_bytes_to_prefetch = 4096;

} // namespace

void RecordReader::use(ResidentRecords &resident) {
  resident_ = &resident;
  unchanged_in_round_.assign(table_.shards().size(), 0);
}

void RecordReader::expect(std::span<const int64_t> records) {
  expected_ = records;
  held_ = {};
  ++round_;
  for (const int64_t record : records)
    table_.prefetch(record);
}

void RecordReader::will_need(int64_t record) {
  try {
    const auto [shard, position] = table_.locate(record);
    const uint64_t *offsets = &table_.shards()[shard].index.offsets[position];
    if (!resident_ || !resident_->has(record))
      file(shard).will_need(offsets[0], offsets[1] - offsets[0]);
  } catch (const std::exception &) {
  }
}

Bytes RecordReader::read(int64_t record) {
  if (!expected_.empty() && expected_[0] == record)
    expected_ = expected_.subspan(1);
  const Table::Location location = table_.locate(record);
  if (const std::string *damage = table_.known_damage(location))
    throw BadRecord(FailureKind::framing, *damage);
  const uint64_t *offsets = &table_.shards()[location.shard].index.offsets[location.position];
  if (offsets[1] - offsets[0] > limits::record_bytes + framing_bytes)
    throw BadRecord(FailureKind::over_limit, "the record is " + limits::over_record_bytes());
  if (is_resident(record, location.shard)) {
    if (!expected_.empty())
      prefetch_resident(expected_[0]);
    return resident_->payload(location);
  }

  Bytes payload;
  try {
    payload = table_.checked_payload(location, read_frame(record, location));
  } catch (const BadRecord &) {
    // Flaky storage often gets it right the second time, and a neighbour may have been at fault.
    payload = table_.checked_payload(location, read_range(location.shard, offsets[0], offsets[1]));
  }
  if (resident_)
    resident_->keep(record, location, payload);
  return payload;
}

Bytes RecordReader::read_range(size_t shard, uint64_t start, uint64_t stop) {
  const size_t size = stop - start;
  held_ = {};
  return file(shard).read(start, {buffer_.reserve(size), size});
}

const File &RecordReader::file(size_t shard) {
  if (const File *shared = shared_ ? shared_->get(shard) : nullptr)
    return *shared;
  if (!own_ || own_shard_ != shard) {
    own_.reset();
    own_ = std::make_unique<File>(table_.shards()[shard].path);
    own_shard_ = shard;
  }
  return *own_;
}

bool RecordReader::is_resident(int64_t record, size_t shard) {
  if (!resident_ || !resident_->has(record))
    return false;
  if (unchanged_in_round_[shard] != round_ && resident_->is_unchanged(shard, file(shard)))
    unchanged_in_round_[shard] = round_;
  return unchanged_in_round_[shard] == round_;
}

// Under a shuffle it is in main memory, and can come while the record before it is worked on.
void RecordReader::prefetch_resident(int64_t record) const {
  if (record < 0 || record >= table_.size() || !resident_->has(record))
    return;
  const Bytes payload = resident_->payload(table_.locate(record));
  for (size_t at = 0; at < std::min(payload.size(), max_bytes_to_prefetch); at += cache_line)
    __builtin_prefetch(&payload[at]);
  __builtin_prefetch(payload.data() + payload.size());
}

// Unchecked, and short where the file ends.
Bytes RecordReader::read_frame(int64_t record, Table::Location location) {
  const auto offsets =
      std::span(table_.shards()[location.shard].index.offsets).subspan(location.position);
  const uint64_t start = offsets[0], size = offsets[1] - start;
  if (held_.shard != location.shard || start < held_.start ||
      start + size > held_.start + held_.content.size()) {
    size_t more = 0;
    while (more < expected_.size() && expected_[more] == record + 1 + int64_t(more) &&
           more + 2 < offsets.size() && offsets[more + 2] - start <= longest_joint_read)
      ++more;
    const Bytes content = read_range(location.shard, start, offsets[more + 1]);
    held_ = {location.shard, start, more ? content : Bytes()};
    return content.first(std::min<size_t>(size, content.size()));
  }
  return held_.content.subspan(start - held_.start, size);
}

} // namespace tonearm
