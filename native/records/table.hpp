// Random access to the records of many shards, by one running number.
#pragma once

#include <atomic>
#include <memory>

#include "base/buffer.hpp"
#include "records/file.hpp"
#include "records/scan.hpp"

namespace tonearm {

class Table {
public:
  struct Shard {
    std::string path;
    // If not, `path` is at most a mirror with holes, and Python fetches the records.
    bool is_local;
    ShardIndex index;
  };
  struct Location {
    size_t shard, position;
  };

  void add(std::string path, bool is_local, ShardIndex index);
  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  uint64_t bytes() const { return bytes_; }
  const std::vector<Shard> &shards() const { return shards_; }
  int64_t first_record(size_t shard) const { return shard ? ends_[shard - 1] : 0; }
  Location locate(int64_t record) const;
  // Under a shuffle, each look at the index would otherwise wait for main memory.
  void prefetch(int64_t record) const;
  // Null if the scan found none.
  const std::string *known_damage(Location location) const;
  // Throws BadRecord unless `frame` is sound, and is the record that was indexed there.
  Bytes checked_payload(Location location, Bytes frame) const;

private:
  std::vector<Shard> shards_;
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
