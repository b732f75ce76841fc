#include "records/table.hpp"

#include <algorithm>
#include <sys/resource.h>

#include "base/errors.hpp"

namespace tonearm {
namespace {

std::atomic<int64_t> files_held{0};

int64_t file_allowance() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return int64_t(std::min<rlim_t>(limit.rlim_cur / 4, 1 << 16));
}

} // namespace

Table::Table(std::vector<std::shared_ptr<const Shard>> shards) : shards_(std::move(shards)) {
  for (const auto &shard : shards_) {
    ends_.push_back(size() + int64_t(shard->count));
    bytes_ += shard->bytes;
  }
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
  if (const ShardIndex &index = shards_[shard]->index; !index.checksums.empty()) {
    __builtin_prefetch(&index.offsets[position]);
    __builtin_prefetch(&index.checksums[position]);
  }
}

OpenFiles::OpenFiles(const Table &table)
    : table_(table), allowance_(file_allowance()), files_(table.shard_count()) {}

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
  auto opened = std::make_unique<File>(table_.shard(shard).path);
  if (!files_[shard].compare_exchange_strong(known, opened.get()))
    return known;
  ++files_held;
  return opened.release();
}

} // namespace tonearm
