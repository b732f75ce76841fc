#include "loading/seek_files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "records/crc32c.hpp"
#include "records/framing.hpp"

namespace tonearm {
namespace {

constexpr uint32_t format_version = 1;
constexpr size_t entry_header_bytes = 2 * sizeof(uint32_t);

template <typename T> void append(std::vector<uint8_t> &bytes, const T &value) {
  bytes.resize(bytes.size() + sizeof value);
  std::memcpy(&bytes[bytes.size() - sizeof value], &value, sizeof value);
}

} // namespace

size_t SeekFiles::room_for(Bytes jpeg) const {
  const std::less_equal<const uint8_t *> is_not_after;
  const bool is_in_record =
      is_not_after(payload_.data(), jpeg.data()) &&
      is_not_after(jpeg.data() + jpeg.size(), payload_.data() + payload_.size());
  if (paths_.empty() || !is_in_record || paths_[table_.locate(record_).shard].empty())
    return 0;
  const Table::Location location = table_.locate(record_);
  uint64_t room = jpeg.size() / scale;
  if (!table_.shard(location.shard).is_in_place())
    room = std::min(room, stretch_of(location).size());
  return std::max(room, uint64_t{entry_header_bytes}) - entry_header_bytes;
}

ByteRange SeekFiles::stretch_of(Table::Location location) const {
  const Shard &shard = table_.shard(location.shard);
  if (shard.is_in_place()) {
    const auto [start, stop] = shard.range(location.position);
    return {start / scale, stop / scale + 1};
  }
  const uint64_t each = shard.bytes / shard.count / scale;
  return {location.position * each, (location.position + 1) * each};
}

SeekFiles::Slot SeekFiles::slot_of(Bytes jpeg) const {
  const Table::Location location = table_.locate(record_);
  const Shard &shard = table_.shard(location.shard);
  const auto within = uint32_t(jpeg.data() - payload_.data());
  const bool is_framed = shard.format == Shard::Format::tfrecord;
  const uint64_t offset =
      shard.is_in_place()
          ? (shard.range(location.position).start + is_framed * header_bytes + within) / scale
          : stretch_of(location).start;
  // Where no checksum is stored, the bytes as they were read show whose points these are.
  const uint32_t checksum = is_framed ? shard.index.checksums[location.position] : crc32c(jpeg);
  return {location.shard, offset, {format_version, checksum, within, uint32_t(jpeg.size()), 0}};
}

uint32_t SeekFiles::checksum_of(Header header, Bytes points) {
  header.point_bytes = uint32_t(points.size());
  summed_.clear();
  append(summed_, header);
  summed_.insert(summed_.end(), points.begin(), points.end());
  return masked_crc32c(summed_);
}

Bytes SeekFiles::read(Bytes jpeg) {
  const Slot slot = slot_of(jpeg);
  entry_.resize(entry_header_bytes + room_for(jpeg));
  const ssize_t count =
      ::pread(descriptor_of(slot.shard), entry_.data(), entry_.size(), off_t(slot.offset));
  if (count != ssize_t(entry_.size()))
    return {};
  const size_t length = load<uint32_t>(&entry_[sizeof(uint32_t)]);
  if (length > entry_.size() - entry_header_bytes)
    return {};
  const Bytes points = Bytes(entry_).subspan(entry_header_bytes, length);
  return load<uint32_t>(entry_.data()) == checksum_of(slot.header, points) ? points : Bytes();
}

void SeekFiles::write(Bytes jpeg, Bytes points) {
  const Slot slot = slot_of(jpeg);
  entry_.clear();
  append(entry_, checksum_of(slot.header, points));
  append(entry_, uint32_t(points.size()));
  entry_.insert(entry_.end(), points.begin(), points.end());
  [[maybe_unused]] const ssize_t count =
      ::pwrite(descriptor_of(slot.shard), entry_.data(), entry_.size(), off_t(slot.offset));
}

void SeekFiles::will_need([[maybe_unused]] int64_t record) {
#ifdef POSIX_FADV_WILLNEED
  if (paths_.empty() || record < 0 || record >= table_.size())
    return;
  const Table::Location location = table_.locate(record);
  if (const ByteRange stretch = stretch_of(location); stretch.size())
    ::posix_fadvise(descriptor_of(location.shard), off_t(stretch.start), off_t(stretch.size()),
                    POSIX_FADV_WILLNEED);
#endif
}

// Python makes the files, within the cache's bound. One that has been evicted is not made again.
int SeekFiles::descriptor_of(size_t shard) {
  if (open_shard_ != shard) {
    close();
    open_shard_ = shard;
    descriptor_ = ::open(paths_[shard].c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor_ < 0)
      descriptor_ = ::open(paths_[shard].c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
  }
  return descriptor_;
}

void SeekFiles::close() {
  if (descriptor_ >= 0)
    ::close(descriptor_);
  descriptor_ = -1;
}

} // namespace tonearm
