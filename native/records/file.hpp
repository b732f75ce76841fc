// Positioned reads. A mapped file would kill the process if it shrank or its disk failed.
#pragma once

#include <string>
#include <utility>

#include "base/bytes.hpp"

namespace tonearm {

class File {
public:
  // Throws Refusal: a missing file or a full descriptor table says nothing about one record.
  explicit File(const std::string &path);
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File();

  uint64_t size() const;
  // Fills `into` unless the file ends first, and returns the bytes that were read.
  Bytes read(uint64_t offset, std::span<uint8_t> into) const;

private:
  int descriptor_;
};

} // namespace tonearm
