// Some records of one container: where their bytes lie, and the features that lie elsewhere.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "records/file.hpp"
#include "records/record.hpp"
#include "records/scan.hpp"

namespace tonearm {

struct ByteRange {
  uint64_t start = 0, stop = 0;

  uint64_t size() const { return stop - start; }
};

// One feature of many records, in arrays that `owner` keeps alive.
struct Column {
  Kind kind = Kind::none;
  std::span<const int64_t> ints{};
  std::span<const float> floats{};
  // The strings end to end, and where each ends.
  Bytes text{};
  std::span<const uint64_t> text_ends{};
  // Where each row's values end. Without these, a row has one value.
  std::optional<std::span<const uint64_t>> row_ends{};
  std::shared_ptr<void> owner{};

  // Throws std::invalid_argument unless it has this many rows, all within its arrays.
  void require_rows(size_t count) const;
  void read(size_t row, Feature &feature) const;
  Bytes string(size_t number) const;
};

// Makes the features that take Python's work, such as a mask from polygons.
class Supplier {
public:
  virtual ~Supplier() = default;
  // Adds the feature `key` if the row has it, and may add others. An empty key asks for all.
  virtual void supply(size_t row, std::string_view key, OwnedRecord &into) const = 0;
};

struct Shard {
  enum class Format {
    // Framed tf.train.Examples, end to end in the file at `path`.
    tfrecord,
    // Stretches of the file at `path`, each of which is the feature `content_key`.
    ranges,
    // The same for whole files, whose paths are `path` and then each of `names`.
    files,
    // Nothing is stored but what the columns and the supplier give.
    supplied,
  };

  // What a range holds.
  enum class Encoding {
    plain,
    // The members of a WebDataset sample. Each is the feature that its extension names.
    tar,
    // A zip's member, with its header.
    zip,
    // Part of a Snappy page. A record whose size is given as zero is plain.
    snappy,
  };

  Format format = Format::tfrecord;
  Encoding encoding = Encoding::plain;
  std::string path{};
  // If not, `path` is at most a mirror with holes, and Python fetches the records.
  bool is_local = true;
  size_t count = 0;
  // For files, only an estimate.
  uint64_t bytes = 0;
  // For ranges, its offsets are only where each record starts. Their checksums are a zip's own, or
  // were taken when the file was indexed, or there are none.
  ShardIndex index{};
  std::vector<uint64_t> stops{};
  // Of each compressed value: its size, and in a Snappy page, how many bytes come before it.
  std::vector<uint32_t> sizes{}, skips{};
  // The one file as it was indexed, where no checksum would show a change.
  std::optional<File::Status> indexed{};
  Column names{};
  // For files, in nanoseconds. One that was written to after this is not the one that was opened.
  int64_t opened_at = 0;
  // For a tar: the extensions that hold the image, which is also `content_key` if there is one.
  std::vector<std::string> image_extensions{};
  // Adds the values in a member of JSON as features, whose keys begin with its extension.
  std::function<void(std::string_view extension, Bytes json, OwnedRecord &)> expand_json{};

  std::string content_key{};
  std::map<std::string, Column, std::less<>> columns{};
  std::shared_ptr<const Supplier> supplier{};
  // What the supplier is asked for. With none, it is asked for whatever is not found.
  std::vector<std::string> supplied_keys{};

  bool is_one_file() const { return format == Format::tfrecord || format == Format::ranges; }
  // Whether a record's content is a part of its range, and no other record's range overlaps it.
  bool is_in_place() const {
    return is_one_file() && (encoding == Encoding::plain || encoding == Encoding::tar);
  }
  // In the one file.
  ByteRange range(size_t position) const {
    return {index.offsets[position],
            format == Format::tfrecord ? index.offsets[position + 1] : stops[position]};
  }
  // Throws BadRecord if the record was found to be bad when the shard was opened.
  void require_undamaged(size_t position) const;
  // What `stored` holds. Throws BadRecord unless it is whole, and is what was indexed there.
  Bytes checked_payload(size_t position, Bytes stored) const;
  // The same, for bytes that have passed that check.
  Bytes payload(Bytes stored) const;
  // A compressed payload's content, which may lie in `buffer`. Any other is its own content.
  Bytes decoded(size_t position, Bytes payload, Buffer &buffer) const;
};

} // namespace tonearm
