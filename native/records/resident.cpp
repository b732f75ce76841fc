#include "records/resident.hpp"

#include <sys/mman.h>

#include "records/framing.hpp"

namespace tonearm {
namespace {

std::atomic<uint64_t> resident_bytes{0};

} // namespace

std::shared_ptr<ResidentRecords> ResidentRecords::within(const Table &table, uint64_t max_bytes) {
  for (size_t shard = 0; shard < table.shard_count(); ++shard)
    if (table.shard(shard).format != Shard::Format::tfrecord)
      return nullptr;
  const uint64_t bytes = table.bytes() + Buffer::slack * table.size();
  if (bytes == 0 || resident_bytes + bytes > max_bytes)
    return nullptr;
  try {
    return std::shared_ptr<ResidentRecords>(new ResidentRecords(table, bytes));
  } catch (const std::bad_alloc &) {
    return nullptr;
  }
}

ResidentRecords::ResidentRecords(const Table &table, uint64_t bytes)
    : table_(table), bytes_(bytes), states_(table.size()) {
  uint64_t start = 0;
  for (size_t number = 0; number < table.shard_count(); ++number) {
    const Shard &shard = table.shard(number);
    shard_starts_.push_back(start);
    start += shard.index.offsets.back() + Buffer::slack * shard.index.checksums.size();
    stamps_.push_back(File::stamp_of(shard.path));
  }
  void *memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED)
    throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  ::madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  memory_ = static_cast<uint8_t *>(memory);
  resident_bytes += bytes;
}

ResidentRecords::~ResidentRecords() {
  ::munmap(memory_, bytes_);
  resident_bytes -= bytes_;
}

std::span<uint8_t> ResidentRecords::payload(Table::Location location) const {
  const auto [shard, position] = location;
  const uint64_t *offsets = &table_.shard(shard).index.offsets[position];
  return {memory_ + shard_starts_[shard] + offsets[0] + Buffer::slack * position,
          size_t(offsets[1] - offsets[0] - framing_bytes)};
}

void ResidentRecords::keep(int64_t record, Table::Location location, Bytes checked_payload) {
  if (State absent = State::absent;
      states_[record].compare_exchange_strong(absent, State::arriving)) {
    std::memcpy(payload(location).data(), checked_payload.data(), checked_payload.size());
    states_[record].store(State::kept, std::memory_order_release);
  }
}

} // namespace tonearm
