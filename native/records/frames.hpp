// Some records of a table, brought into memory by long reads before they are needed.
#pragma once

#include <exception>

#include "records/table.hpp"

namespace tonearm {

// Threads may fill different runs at once. A record is read only after its run is done with.
class Frames {
public:
  // Bytes [start, stop) of a shard.
  struct Run {
    size_t shard;
    uint64_t start, stop;
  };

  // `records` may repeat, and come in any order. A read runs on through shorter gaps than this.
  Frames(const Table &table, std::vector<int64_t> records, uint64_t longest_gap);

  uint64_t bytes() const { return starts_.back(); }
  // The reads that would cover every record that is not yet here and sound.
  std::vector<Run> missing_runs() const;
  // Reads local shards, and with `mirrors`, what the cache holds of the others.
  void read_files(bool mirrors);
  // `content` begins at `run.start`. Whether all the wanted records within `run` are now sound.
  bool take(Run run, Bytes content);

  // The checked payload, or else throws what is wrong with the record.
  Bytes payload(int64_t record) const;

private:
  Run run_of(size_t held) const;
  std::pair<size_t, size_t> held_within(Run run) const;

  const Table &table_;
  const uint64_t longest_gap_;
  std::vector<int64_t> records_;
  // Where each record's frame lies in `memory_`, then where the last one ends.
  std::vector<uint64_t> starts_{0};
  // Null for a record that is here and sound.
  std::vector<std::exception_ptr> problems_;
  Buffer buffer_;
  uint8_t *memory_;
};

} // namespace tonearm
