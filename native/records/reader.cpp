#include "records/reader.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/limits.hpp"
#include "records/framing.hpp"

namespace tonearm {
namespace {

constexpr uint64_t longest_joint_read = 128 << 10;
constexpr size_t cache_line = 64, max_bytes_to_prefetch = 4096;

constexpr std::string_view filename_key = "image/filename";

void require_unchanged(const File::Status &status, const Shard &shard) {
  if (shard.indexed ? status != *shard.indexed : status.was_written_after(shard.opened_at))
    throw BadRecord(FailureKind::shard_changed, "the file has changed since it was opened");
}

bool is_json(std::string_view extension) {
  return extension == "json" || extension.ends_with(".json");
}

} // namespace

void RecordReader::use(ResidentRecords &resident) {
  resident_ = &resident;
  unchanged_in_round_.assign(table_.shard_count(), 0);
}

void RecordReader::expect(std::span<const int64_t> records) {
  expected_ = records;
  held_ = {};
  ++round_;
  for (const int64_t record : records)
    table_.prefetch(record);
}

void RecordReader::will_need(int64_t record) {
  try {
    const Table::Location location = table_.locate(record);
    const Shard &shard = table_.shard(location.shard);
    if (shard.format == Shard::Format::files) {
      File(path_of(location)).will_need(0, 0);
    } else if (shard.is_one_file() && !(resident_ && resident_->has(record))) {
      const ByteRange range = shard.range(location.position);
      file(location.shard).will_need(range.start, range.size());
    }
  } catch (const std::exception &) {
  }
}

Record &RecordReader::open(int64_t record, const Frames *frames) {
  if (!expected_.empty() && expected_[0] == record)
    expected_ = expected_.subspan(1);
  location_ = table_.locate(record);
  record_ = record;
  frames_ = frames;
  payload_.reset();
  shard().require_undamaged(location_.position);
  if (shard().format == Shard::Format::tfrecord) {
    example_.parse(payload());
    return example_;
  }
  supplied_.clear();
  expanded_.clear();
  has_asked_for_all_ = is_tar_parsed_ = false;
  return *this;
}

Bytes RecordReader::payload() {
  if (payload_)
    return *payload_;
  if (shard().is_one_file()) {
    const Bytes stored = frames_ ? frames_->payload(record_) : read_from_shard();
    payload_ = shard().decoded(location_.position, stored, decoded_);
  } else {
    payload_ = shard().format == Shard::Format::files ? read_whole_file() : Bytes();
  }
  return *payload_;
}

const Feature &RecordReader::get(std::string_view key) {
  const Shard &own = shard();
  if (const auto column = own.columns.find(key); column != own.columns.end()) {
    column->second.read(location_.position, feature_);
    return feature_;
  }
  if (own.encoding == Shard::Encoding::tar)
    return from_tar(key);
  return key != own.content_key || key.empty() ? supplied(key) : one_string(payload());
}

const Feature &RecordReader::one_string(Bytes value) {
  feature_.reset(Kind::bytes);
  feature_.strings.push_back(value);
  return feature_;
}

const TarSample &RecordReader::tar_sample() {
  if (!is_tar_parsed_)
    tar_sample_.parse(payload());
  is_tar_parsed_ = true;
  return tar_sample_;
}

const TarSample::Part *RecordReader::tar_image() {
  for (const std::string &extension : shard().image_extensions)
    if (const TarSample::Part *member = tar_sample().find(extension))
      return member;
  return nullptr;
}

const Feature &RecordReader::from_tar(std::string_view key) {
  const TarSample &sample = tar_sample();
  const bool is_image = key == shard().content_key && !key.empty();
  if (const TarSample::Part *member = is_image ? tar_image() : sample.find(key))
    return one_string(member->content);
  if (const TarSample::Part *image = key == filename_key ? tar_image() : nullptr) {
    filename_ = sample.key.substr(sample.key.rfind('/') + 1) + "." + image->extension;
    return one_string(as_bytes(filename_));
  }
  if (const TarSample::Part *member = sample.find(key.substr(0, key.find('/'))))
    expand_json(*member);
  return supplied_.get(key);
}

void RecordReader::expand_json(const TarSample::Part &member) {
  if (is_json(member.extension) && shard().expand_json && !std::ranges::count(expanded_, &member)) {
    shard().expand_json(member.extension, member.content, supplied_);
    expanded_.push_back(&member);
  }
}

std::vector<std::string> RecordReader::tar_keys() {
  std::vector<std::string> keys;
  for (const TarSample::Part &member : tar_sample().members) {
    expand_json(member);
    if (shard().content_key.empty() || &member != tar_image())
      keys.push_back(member.extension);
  }
  if (tar_image())
    keys.emplace_back(filename_key);
  std::ranges::move(supplied_.keys(), std::back_inserter(keys));
  return keys;
}

const Feature &RecordReader::supplied(std::string_view key) {
  const Shard &own = shard();
  if (own.supplier && own.supplied_keys.empty()) {
    if (!std::exchange(has_asked_for_all_, true))
      own.supplier->supply(location_.position, "", supplied_);
  } else if (std::ranges::count(own.supplied_keys, key) && !supplied_.find(key)) {
    own.supplier->supply(location_.position, key, supplied_);
  }
  return supplied_.get(key);
}

std::vector<std::string> RecordReader::keys() {
  const Shard &own = shard();
  std::vector<std::string> keys =
      own.encoding == Shard::Encoding::tar ? tar_keys() : own.supplied_keys;
  if (own.format == Shard::Format::tfrecord)
    for (const Example::Entry &entry : example_.entries())
      keys.emplace_back(entry.key);
  if (own.supplier && keys.empty()) {
    supplied("");
    keys = supplied_.keys();
  }
  if (!own.content_key.empty())
    keys.push_back(own.content_key);
  for (const auto &[key, column] : own.columns)
    keys.push_back(key);
  return keys;
}

std::string RecordReader::path_of(Table::Location location) const {
  const Shard &shard = table_.shard(location.shard);
  return shard.path + std::string(as_text(shard.names.string(location.position)));
}

Bytes RecordReader::read_whole_file() {
  const File whole(path_of(location_), File::Holds::one_record);
  const File::Status status = whole.status();
  require_unchanged(status, shard());
  if (status.size > limits::record_bytes)
    throw BadRecord(FailureKind::over_limit, "the file is " + limits::over_record_bytes());
  held_ = {};
  return whole.read(0, {buffer_.reserve(status.size), size_t(status.size)});
}

Bytes RecordReader::read_from_shard() {
  const Shard &own = shard();
  const ByteRange range = own.range(location_.position);
  if (range.size() > limits::record_bytes + framing_bytes)
    throw BadRecord(FailureKind::over_limit, "the record is " + limits::over_record_bytes());
  if (is_resident()) {
    if (!expected_.empty())
      prefetch_resident(expected_[0]);
    return resident_->payload(location_);
  }
  Bytes payload;
  try {
    payload = own.checked_payload(location_.position, read_with_neighbours());
  } catch (const BadRecord &) {
    // Flaky storage often gets it right the second time, and a neighbour may have been at fault.
    payload = own.checked_payload(location_.position, read_range(location_.shard, range));
  }
  if (resident_)
    resident_->keep(record_, location_, payload);
  return payload;
}

Bytes RecordReader::read_range(size_t shard, ByteRange range) {
  held_ = {};
  const File &source = file(shard);
  const Bytes content = source.read(range.start, {buffer_.reserve(range.size()), range.size()});
  // A TFRecord's checksums show any change.
  if (table_.shard(shard).indexed)
    require_unchanged(source.status(), table_.shard(shard));
  return content;
}

const File &RecordReader::file(size_t shard) {
  if (const File *shared = shared_ ? shared_->get(shard) : nullptr)
    return *shared;
  if (!own_ || own_shard_ != shard) {
    own_.reset();
    own_ = std::make_unique<File>(table_.shard(shard).path);
    own_shard_ = shard;
  }
  return *own_;
}

bool RecordReader::is_resident() {
  const size_t shard = location_.shard;
  if (!resident_ || !resident_->has(record_))
    return false;
  if (unchanged_in_round_[shard] != round_ && resident_->is_unchanged(shard, file(shard)))
    unchanged_in_round_[shard] = round_;
  return unchanged_in_round_[shard] == round_;
}

// Under a shuffle it is in main memory, and can come while the record before it is worked on.
void RecordReader::prefetch_resident(int64_t record) const {
  if (record < 0 || record >= table_.size() || !resident_->has(record))
    return;
  const Bytes payload = resident_->payload(table_.locate(record));
  for (size_t at = 0; at < std::min(payload.size(), max_bytes_to_prefetch); at += cache_line)
    __builtin_prefetch(&payload[at]);
  __builtin_prefetch(payload.data() + payload.size());
}

// Unchecked, and short where the file ends.
Bytes RecordReader::read_with_neighbours() {
  const Shard &own = shard();
  const auto [start, stop] = own.range(location_.position);
  if (held_.shard == location_.shard && start >= held_.start &&
      stop <= held_.start + held_.content.size())
    return held_.content.subspan(start - held_.start, stop - start);
  uint64_t reach = stop;
  for (size_t more = 0; more < expected_.size() && location_.position + more + 1 < own.count;
       ++more) {
    const uint64_t next_stop = own.range(location_.position + more + 1).stop;
    if (expected_[more] != record_ + 1 + int64_t(more) || next_stop < reach ||
        next_stop - start > longest_joint_read)
      break;
    reach = next_stop;
  }
  const Bytes content = read_range(location_.shard, {start, reach});
  held_ = {location_.shard, start, reach > stop ? content : Bytes()};
  return content.first(std::min<size_t>(stop - start, content.size()));
}

} // namespace tonearm
