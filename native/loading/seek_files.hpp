// JPEG seek points in the cache folder: a file for each shard, which is the shard in miniature. A
// JPEG's entry lies at the JPEG's own offset, scaled down, so the file needs no index and no lock.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codecs/seek_store.hpp"
#include "records/table.hpp"

namespace tonearm {

// In a folder's file, every image has as many bytes as the average one would.
// One thread's access. A file that is missing or cannot be written only costs time.
class SeekFiles final : public SeekPointStore {
public:
  // A shard has this many bytes for each byte of its file.
  static constexpr uint64_t scale = 56;

  // There is a path for each shard, which may be empty, or else no path at all.
  SeekFiles(const Table &table, const std::vector<std::string> &paths)
      : table_(table), paths_(paths) {}
  SeekFiles(const SeekFiles &) = delete;
  ~SeekFiles() override { close(); }

  // Only a JPEG that lies within `payload` has an entry.
  void begin_record(int64_t record, Bytes payload) {
    record_ = record;
    payload_ = payload;
  }
  // Has the system begin to read a record's entries from the disk.
  void will_need(int64_t record);

  size_t room_for(Bytes jpeg) const override;
  Bytes read(Bytes jpeg) override;
  void write(Bytes jpeg, Bytes points) override;

private:
  // An entry is its checksum, its length, and the points. The checksum also covers whose they are,
  // so an entry that is stale, torn or of another version fails it.
  struct Header {
    uint32_t version, record_checksum, offset_in_record, jpeg_bytes;
    uint32_t point_bytes;
  };
  struct Slot {
    size_t shard;
    uint64_t offset;
    Header header;
  };

  // The stretch of the seek file that the record's entries may take.
  ByteRange stretch_of(Table::Location location) const;
  Slot slot_of(Bytes jpeg) const;
  uint32_t checksum_of(Header header, Bytes points);
  // Negative if the shard has no file.
  int descriptor_of(size_t shard);
  void close();

  const Table &table_;
  const std::vector<std::string> &paths_;
  int64_t record_ = 0;
  Bytes payload_;
  std::optional<size_t> open_shard_;
  int descriptor_ = -1;
  std::vector<uint8_t> entry_, summed_;
};

} // namespace tonearm
