#include "records/frames.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/errors.hpp"
#include "base/limits.hpp"
#include "records/framing.hpp"
#include "records/reader.hpp"

namespace tonearm {
namespace {

constexpr uint64_t longest_run = 4 << 20;

bool is_over_limit(ByteRange range) { return range.size() > limits::record_bytes + framing_bytes; }

} // namespace

Frames::Frames(const Table &table, std::vector<int64_t> records, uint64_t longest_gap,
               BlockPool &pool)
    : table_(table), longest_gap_(longest_gap) {
  std::ranges::sort(records);
  records.erase(std::unique(records.begin(), records.end()), records.end());
  const auto absent = std::make_exception_ptr(
      UnsupportedRecord(FailureKind::file_access, "the record has not been fetched"));
  for (const int64_t record : records) {
    const Table::Location location = table_.locate(record);
    const Shard &shard = table_.shard(location.shard);
    if (!shard.is_one_file() || shard.index.damage.contains(location.position))
      continue;
    if (const ByteRange range = shard.range(location.position); !is_over_limit(range))
      held_.push_back({location, range, 0, absent});
  }
  // A zip's records lie in any order, and neighbours in a file must be neighbours in memory.
  std::ranges::sort(held_, {}, &Held::order);
  for (Held &held : held_)
    held.offset = std::exchange(bytes_, bytes_ + held.range.size());
  // Rounded up, so that the next batch's records are likely to fit in the same block.
  const uint64_t size = bytes_ + Buffer::slack, step = std::bit_floor(size) / 4;
  block_ = pool.take((size + step - 1) / step * step);
  memory_ = block_.get();
}

std::vector<Frames::Run> Frames::missing_runs() const {
  std::vector<Run> runs;
  for (const auto &[location, range, offset, problem] : held_) {
    if (!problem)
      continue;
    if (!runs.empty() && runs.back().shard == location.shard &&
        range.start <= runs.back().stop + longest_gap_ &&
        (range.start < runs.back().stop || range.stop - runs.back().start <= longest_run))
      runs.back().stop = std::max(runs.back().stop, range.stop);
    else
      runs.push_back({location.shard, range.start, range.stop});
  }
  return runs;
}

std::span<Frames::Held> Frames::held_within(Run run) {
  const auto first_from = [&](uint64_t offset) {
    return std::ranges::lower_bound(held_, std::tuple(run.shard, offset, size_t{0}), {},
                                    &Held::order);
  };
  return {first_from(run.start), first_from(std::max(run.stop, run.start + 1))};
}

std::optional<uint64_t> Frames::place_of(Run run) {
  const std::span<Held> records = held_within(run);
  uint64_t reached = run.start;
  for (const Held &held : records) {
    if (!held.problem || held.range.start != reached)
      return std::nullopt;
    reached = held.range.stop;
  }
  if (records.empty() || reached != run.stop)
    return std::nullopt;
  return records[0].offset;
}

bool Frames::take(Run run, Bytes content) {
  bool all_sound = true;
  for (auto &[location, range, offset, problem] : held_within(run)) {
    if (!problem)
      continue;
    const Bytes rest = content.subspan(std::min<size_t>(range.start - run.start, content.size()));
    const Bytes stored = rest.first(std::min<size_t>(range.size(), rest.size()));
    try {
      table_.shard(location.shard).checked_payload(location.position, stored);
      if (stored.data() != memory_ + offset)
        std::ranges::copy(stored, memory_ + offset);
      problem = nullptr;
    } catch (const BadRecord &) {
      problem = std::current_exception();
      all_sound = false;
    }
  }
  return all_sound;
}

void Frames::read_files(bool mirrors) {
  RecordReader reader(table_, nullptr);
  for (const Run run : missing_runs()) {
    const bool is_local = table_.shard(run.shard).is_local;
    // Only a checksum tells a mirror's records from its holes.
    if (!is_local && (!mirrors || table_.shard(run.shard).index.checksums.empty()))
      continue;
    try {
      // Flaky storage often gets it right the second time.
      if (!take(run, reader.read_range(run.shard, {run.start, run.stop})) && is_local)
        take(run, reader.read_range(run.shard, {run.start, run.stop}));
    } catch (const std::runtime_error &) {
      for (Held &held : held_within(run))
        if (held.problem)
          held.problem = std::current_exception();
    }
  }
}

Bytes Frames::payload(int64_t record) const {
  const auto [number, position] = table_.locate(record);
  const Shard &shard = table_.shard(number);
  const ByteRange range = shard.range(position);
  if (is_over_limit(range))
    throw BadRecord(FailureKind::over_limit, "the record is " + limits::over_record_bytes());
  const std::tuple wanted(number, range.start, position);
  const auto held = std::ranges::lower_bound(held_, wanted, {}, &Held::order);
  if (held == held_.end() || held->order() != wanted)
    throw std::out_of_range("record " + std::to_string(record) + " is not among those fetched");
  if (held->problem)
    std::rethrow_exception(held->problem);
  return shard.payload({memory_ + held->offset, size_t(range.size())});
}

} // namespace tonearm
