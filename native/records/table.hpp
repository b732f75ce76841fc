// Random access to the records of many shards, by one running number.
#pragma once

#include <atomic>
#include <memory>

#include "base/buffer.hpp"
#include "records/file.hpp"
#include "records/shard.hpp"

namespace tonearm {

class Table {
public:
  struct Location {
    size_t shard, position;
  };

  explicit Table(std::vector<std::shared_ptr<const Shard>> shards = {});
  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  uint64_t bytes() const { return bytes_; }
  size_t shard_count() const { return shards_.size(); }
  const Shard &shard(size_t number) const { return *shards_[number]; }
  int64_t first_record(size_t shard) const { return shard ? ends_[shard - 1] : 0; }
  Location locate(int64_t record) const;
  // Under a shuffle, each look at the index would otherwise wait for main memory.
  void prefetch(int64_t record) const;

private:
  std::vector<std::shared_ptr<const Shard>> shards_;
  std::vector<int64_t> ends_;
  uint64_t bytes_ = 0;
};

// Files that threads share. All such sets together take at most a quarter of the process's
// limit on open files. There is no lock, which a fork could leave held.
class OpenFiles {
public:
  explicit OpenFiles(const Table &table);
  OpenFiles(const OpenFiles &) = delete;
  ~OpenFiles();

  // Null once the allowance is spent. Under a shuffle, evicting would not raise the hit rate.
  const File *get(size_t shard);

private:
  const Table &table_;
  const int64_t allowance_;
  std::vector<std::atomic<File *>> files_;
};

} // namespace tonearm
