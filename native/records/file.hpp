// Positioned reads. A mapped file would kill the process if it shrank or its disk failed.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "records/source.hpp"

namespace tonearm {

class File final : public Source {
public:
  // It differs once the file has been written to or replaced.
  using Stamp = std::array<int64_t, 4>;

  struct Status {
    uint64_t size;
    // In nanoseconds.
    int64_t written_at;

    bool was_written_after(int64_t time) const;
    bool operator==(const Status &) const = default;
  };
  enum class Holds { many_records, one_record };

  // Throws UnsupportedRecord, unless the fault is that of a file with only one record in it.
  explicit File(const std::string &path, Holds holds = Holds::many_records);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() override;

  Status status() const;
  uint64_t size() const override { return status().size; }
  Bytes read(uint64_t offset, std::span<uint8_t> into) const override;
  // Has the system begin to read these bytes from the disk. A size of zero reaches to the end.
  void will_need(uint64_t offset, uint64_t size) const;
  // Nothing if the system cannot say.
  std::optional<Stamp> stamp() const;
  static std::optional<Stamp> stamp_of(const std::string &path);

private:
  int descriptor_;
};

} // namespace tonearm
