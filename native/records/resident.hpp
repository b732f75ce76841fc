// A small table's records, kept in memory once they have been read and checked.
#pragma once

#include "records/table.hpp"

namespace tonearm {

// Threads share it with no lock, which a fork could leave held.
class ResidentRecords {
public:
  // Null if all of this process's resident records would then take more than `max_bytes`, or if
  // they are not TFRecords.
  static std::shared_ptr<ResidentRecords> within(const Table &table, uint64_t max_bytes);
  ResidentRecords(const ResidentRecords &) = delete;
  ~ResidentRecords();

  // Whether `file` is the shard as it was when this was made. If not, it must be read, so that
  // the change is reported.
  bool is_unchanged(size_t shard, const File &file) const {
    return stamps_[shard] && stamps_[shard] == file.stamp();
  }
  bool has(int64_t record) const {
    return states_[record].load(std::memory_order_acquire) == State::kept;
  }
  // Where a record's payload is, or will be. Kernels may read past its end, as with a Buffer.
  std::span<uint8_t> payload(Table::Location location) const;
  void keep(int64_t record, Table::Location location, Bytes checked_payload);

private:
  enum class State : uint8_t { absent, arriving, kept };

  ResidentRecords(const Table &table, uint64_t bytes);

  const Table &table_;
  const uint64_t bytes_;
  std::vector<std::atomic<State>> states_;
  std::vector<uint64_t> shard_starts_;
  std::vector<std::optional<File::Stamp>> stamps_;
  uint8_t *memory_;
};

} // namespace tonearm
