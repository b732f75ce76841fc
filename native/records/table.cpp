#include "records/table.hpp"

#include <algorithm>
#include <sys/resource.h>

#include "base/errors.hpp"
#include "records/framing.hpp"

namespace tonearm {
namespace {

std::atomic<int64_t> files_held{0};

int64_t file_allowance() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return int64_t(std::min<rlim_t>(limit.rlim_cur / 4, 1 << 16));
}

} // namespace

void Table::add(std::string path, bool is_local, ShardIndex index) {
  if (index.offsets.size() != index.checksums.size() + 1 ||
      !std::is_sorted(index.offsets.begin(), index.offsets.end()))
    throw std::invalid_argument("an index needs rising offsets, one more than its checksums");
  ends_.push_back(size() + int64_t(index.checksums.size()));
  bytes_ += index.offsets.back();
  shards_.push_back({std::move(path), is_local, std::move(index)});
}

Table::Location Table::locate(int64_t record) const {
  if (record < 0 || record >= size())
    throw std::out_of_range("there is no record " + std::to_string(record));
  const size_t shard = std::upper_bound(ends_.begin(), ends_.end(), record) - ends_.begin();
  return {shard, size_t(record - first_record(shard))};
}

void Table::prefetch(int64_t record) const {
  if (record < 0 || record >= size())
    return;
  const auto [shard, position] = locate(record);
  __builtin_prefetch(&shards_[shard].index.offsets[position]);
  __builtin_prefetch(&shards_[shard].index.checksums[position]);
}

const std::string *Table::known_damage(Location location) const {
  const auto &damage = shards_[location.shard].index.damage;
  const auto known = damage.find(location.position);
  return known == damage.end() ? nullptr : &known->second;
}

Bytes Table::checked_payload(Location location, Bytes frame) const {
  const ShardIndex &index = shards_[location.shard].index;
  if (frame.size() < index.offsets[location.position + 1] - index.offsets[location.position])
    throw BadRecord(FailureKind::shard_changed, "the file has been cut short since it was opened");
  const Bytes payload = unframe(frame);
  if (load<uint32_t>(frame.last(footer_bytes).data()) != index.checksums[location.position])
    throw BadRecord(FailureKind::shard_changed, "the file has changed since it was opened");
  return payload;
}

OpenFiles::OpenFiles(const Table &table)
    : table_(table), allowance_(file_allowance()), files_(table.shards().size()) {}

OpenFiles::~OpenFiles() {
  for (auto &slot : files_)
    if (const File *file = slot.load()) {
      delete file;
      --files_held;
    }
}

const File *OpenFiles::get(size_t shard) {
  File *known = files_[shard].load();
  if (known || files_held.load() >= allowance_)
    return known;
  auto opened = std::make_unique<File>(table_.shards()[shard].path);
  if (!files_[shard].compare_exchange_strong(known, opened.get()))
    return known;
  ++files_held;
  return opened.release();
}

} // namespace tonearm
