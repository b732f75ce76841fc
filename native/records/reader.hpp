// One thread's reader of a table's records. It is the one way in for every container.
#pragma once

#include "records/example.hpp"
#include "records/frames.hpp"
#include "records/resident.hpp"
#include "records/tar.hpp"

namespace tonearm {

class RecordReader final : private Record {
public:
  RecordReader(const Table &table, OpenFiles *shared) : table_(table), shared_(shared) {}

  // From now on, records are kept in `resident` and read from there.
  void use(ResidentRecords &resident);
  // The records that will be read next, in order. Those that are neighbours in a shard then take
  // one read together. This is only advice, as is will_need(), so neither ever fails.
  void expect(std::span<const int64_t> records);
  void will_need(int64_t record);

  // Valid until the next call. The stored bytes come from `frames` if those have them, and are
  // read only once a feature needs them.
  Record &open(int64_t record, const Frames *frames);
  // Of the open record. The checked bytes lie in a Buffer, and are empty if none are stored.
  Bytes payload();
  std::vector<std::string> keys();
  // For a reader that will only be asked about the payload that it has.
  void close_file() { own_.reset(); }

  // Unchecked, and short where the file ends.
  Bytes read_range(size_t shard, ByteRange range);

private:
  // Bytes of a shard that are in `buffer_`.
  struct Stretch {
    size_t shard = 0;
    uint64_t start = 0;
    Bytes content;
  };

  // For a record that is not an Example.
  const Feature &get(std::string_view key) override;
  const Feature &supplied(std::string_view key);
  const Feature &one_string(Bytes value);
  const TarSample &tar_sample();
  const TarSample::Part *tar_image();
  const Feature &from_tar(std::string_view key);
  void expand_json(const TarSample::Part &member);
  std::vector<std::string> tar_keys();
  const Shard &shard() const { return table_.shard(location_.shard); }
  std::string path_of(Table::Location location) const;
  const File &file(size_t shard);
  bool is_resident();
  void prefetch_resident(int64_t record) const;
  Bytes read_whole_file();
  Bytes read_from_shard();
  Bytes read_with_neighbours();

  const Table &table_;
  OpenFiles *shared_;
  std::unique_ptr<File> own_;
  size_t own_shard_ = 0;
  Buffer buffer_, decoded_;
  Stretch held_;
  std::span<const int64_t> expected_;
  ResidentRecords *resident_ = nullptr;
  // Counts the calls of expect(). In between two, each shard's file is checked for changes once.
  uint64_t round_ = 1;
  std::vector<uint64_t> unchanged_in_round_;

  int64_t record_ = 0;
  Table::Location location_{};
  const Frames *frames_ = nullptr;
  std::optional<Bytes> payload_;
  Example example_;
  Feature feature_;
  OwnedRecord supplied_;
  bool has_asked_for_all_ = false;
  TarSample tar_sample_;
  bool is_tar_parsed_ = false;
  std::vector<const TarSample::Part *> expanded_;
  std::string filename_;
};

} // namespace tonearm
