// Some records of a table, brought into memory by long reads before they are needed.
#pragma once

#include <exception>

#include "base/blocks.hpp"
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

  // `records` may repeat, and come in any order. Those that are not in a shard's one file are
  // passed over. A read runs on through shorter gaps than `longest_gap`.
  Frames(const Table &table, std::vector<int64_t> records, uint64_t longest_gap, BlockPool &pool);

  uint64_t bytes() const { return bytes_; }
  // The reads that would cover every record that is not yet here and intact.
  std::vector<Run> missing_runs() const;
  // Reads local shards, and with `mirrors`, what the cache holds of the others.
  void read_files(bool mirrors);
  // `content` begins at `run.start`. Whether all the wanted records within `run` are now intact.
  bool take(Run run, Bytes content);
  // A missing run with no gap and no overlap can be received straight into `memory`, at its place.
  std::span<uint8_t> memory() { return {memory_, size_t(bytes_)}; }
  std::optional<uint64_t> place_of(Run run);

  // The checked payload, or else throws what is wrong with the record.
  Bytes payload(int64_t record) const;

private:
  struct Held {
    Table::Location location;
    ByteRange range;
    // Where it lies in `memory_`.
    uint64_t offset;
    // Null once it is here and intact.
    std::exception_ptr problem;

    std::tuple<size_t, uint64_t, size_t> order() const {
      return {location.shard, range.start, location.position};
    }
  };

  std::span<Held> held_within(Run run);

  const Table &table_;
  const uint64_t longest_gap_;
  // In the order in which they lie in their files.
  std::vector<Held> held_;
  uint64_t bytes_ = 0;
  std::shared_ptr<uint8_t> block_;
  uint8_t *memory_;
};

} // namespace tonearm
