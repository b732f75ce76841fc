// One thread's reader of a table's local shards.
#pragma once

#include "records/resident.hpp"

namespace tonearm {

class RecordReader {
public:
  RecordReader(const Table &table, OpenFiles *shared) : table_(table), shared_(shared) {}

  // From now on, records are kept in `resident` and read from there.
  void use(ResidentRecords &resident);
  // The records that will be read next, in order. Those that are neighbours in a shard then take
  // one read together. This is only advice, as is will_need(), so neither ever fails.
  void expect(std::span<const int64_t> records);
  void will_need(int64_t record);

  // The checked payload, which lies in a Buffer and is valid until the next call.
  Bytes read(int64_t record);
  // Unchecked, and short where the file ends.
  Bytes read_range(size_t shard, uint64_t start, uint64_t stop);

private:
  // Bytes of a shard that are in `buffer_`.
  struct Stretch {
    size_t shard = 0;
    uint64_t start = 0;
    Bytes content;
  };

  const File &file(size_t shard);
  bool is_resident(int64_t record, size_t shard);
  void prefetch_resident(int64_t record) const;
  Bytes read_frame(int64_t record, Table::Location location);

  const Table &table_;
  OpenFiles *shared_;
  std::unique_ptr<File> own_;
  size_t own_shard_ = 0;
  Buffer buffer_;
  Stretch held_;
  std::span<const int64_t> expected_;
  ResidentRecords *resident_ = nullptr;
  // Counts the calls of expect(). In between two, each shard's file is checked for changes once.
  uint64_t round_ = 1;
  std::vector<uint64_t> unchanged_in_round_;
};

} // namespace tonearm
