// The bytes of a plain shard, wherever they are.
#pragma once

#include "base/bytes.hpp"

namespace tonearm {

class Source {
public:
  virtual ~Source() = default;

  virtual uint64_t size() const = 0;
  // Fills `into` unless the shard ends first, and returns the bytes that were read.
  virtual Bytes read(uint64_t offset, std::span<uint8_t> into) const = 0;

  // Whether bytes can be spoilt on their way here.
  virtual bool is_remote() const { return false; }
  // Has the next read fetch afresh. False once `attempt` is past the last.
  virtual bool refetch(int /*attempt*/) const { return false; }
};

} // namespace tonearm
