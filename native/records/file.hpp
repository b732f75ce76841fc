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

  // Throws UnsupportedRecord: a missing file or a full descriptor table says nothing about one
  // record.
  explicit File(const std::string &path);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() override;

  uint64_t size() const override;
  Bytes read(uint64_t offset, std::span<uint8_t> into) const override;
  // Has the system begin to read these bytes from the disk.
  void will_need(uint64_t offset, uint64_t size) const;
  // Nothing if the system cannot say.
  std::optional<Stamp> stamp() const;
  static std::optional<Stamp> stamp_of(const std::string &path);

private:
  int descriptor_;
};

} // namespace tonearm
