#include "records/frames.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "records/framing.hpp"
#include "records/reader.hpp"

namespace tonearm {
namespace {

constexpr uint64_t longest_run = 4 << 20;

} // namespace

Frames::Frames(const Table &table, std::vector<int64_t> records, uint64_t longest_gap)
    : table_(table), longest_gap_(longest_gap), records_(std::move(records)) {
  std::sort(records_.begin(), records_.end());
  records_.erase(std::unique(records_.begin(), records_.end()), records_.end());
  const auto absent = std::make_exception_ptr(
      UnsupportedRecord(FailureKind::file_access, "the record has not been fetched"));
  for (size_t held = 0; held < records_.size(); ++held) {
    const Table::Location location = table_.locate(records_[held]);
    const std::string *damage = table_.known_damage(location);
    const Run run = run_of(held);
    problems_.push_back(damage ? std::make_exception_ptr(BadRecord(FailureKind::framing, *damage))
                               : absent);
    starts_.push_back(starts_.back() + (damage ? 0 : run.stop - run.start));
  }
  memory_ = buffer_.reserve(bytes());
}

Frames::Run Frames::run_of(size_t held) const {
  const auto [shard, position] = table_.locate(records_[held]);
  const auto &offsets = table_.shards()[shard].index.offsets;
  return {shard, offsets[position], offsets[position + 1]};
}

std::vector<Frames::Run> Frames::missing_runs() const {
  std::vector<Run> runs;
  for (size_t held = 0; held < records_.size(); ++held) {
    if (!problems_[held] || starts_[held] == starts_[held + 1])
      continue;
    const Run next = run_of(held);
    if (!runs.empty() && runs.back().shard == next.shard &&
        next.start - runs.back().stop <= longest_gap_ &&
        next.stop - runs.back().start <= longest_run)
      runs.back().stop = next.stop;
    else
      runs.push_back(next);
  }
  return runs;
}

std::pair<size_t, size_t> Frames::held_within(Run run) const {
  const auto &offsets = table_.shards().at(run.shard).index.offsets;
  const auto first_from = [&](uint64_t offset) {
    const auto position = std::lower_bound(offsets.begin(), offsets.end() - 1, offset);
    const int64_t record = table_.first_record(run.shard) + (position - offsets.begin());
    return size_t(std::lower_bound(records_.begin(), records_.end(), record) - records_.begin());
  };
  return {first_from(run.start), first_from(run.stop)};
}

bool Frames::take(Run run, Bytes content) {
  bool all_sound = true;
  const auto [first, end] = held_within(run);
  for (size_t held = first; held < end; ++held) {
    const size_t size = starts_[held + 1] - starts_[held];
    if (!problems_[held] || size == 0)
      continue;
    const Bytes rest =
        content.subspan(std::min<size_t>(run_of(held).start - run.start, content.size()));
    try {
      table_.checked_payload(table_.locate(records_[held]),
                             rest.first(std::min(size, rest.size())));
      std::memcpy(memory_ + starts_[held], rest.data(), size);
      problems_[held] = nullptr;
    } catch (const BadRecord &) {
      problems_[held] = std::current_exception();
      all_sound = false;
    }
  }
  return all_sound;
}

void Frames::read_files(bool mirrors) {
  RecordReader reader(table_, nullptr);
  for (const Run run : missing_runs()) {
    const bool is_local = table_.shards()[run.shard].is_local;
    if (!is_local && !mirrors)
      continue;
    try {
      // Flaky storage often gets it right the second time.
      if (!take(run, reader.read_range(run.shard, run.start, run.stop)) && is_local)
        take(run, reader.read_range(run.shard, run.start, run.stop));
    } catch (const std::runtime_error &) {
      const auto [first, end] = held_within(run);
      for (size_t held = first; held < end; ++held)
        if (problems_[held])
          problems_[held] = std::current_exception();
    }
  }
}

Bytes Frames::payload(int64_t record) const {
  const size_t held = std::lower_bound(records_.begin(), records_.end(), record) - records_.begin();
  if (held == records_.size() || records_[held] != record)
    throw std::out_of_range("record " + std::to_string(record) + " is not among those fetched");
  if (problems_[held])
    std::rethrow_exception(problems_[held]);
  return {memory_ + starts_[held] + header_bytes, memory_ + starts_[held + 1] - footer_bytes};
}

} // namespace tonearm
