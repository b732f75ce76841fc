// Scratch memory that is kept from one record to the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace tonearm {

class Buffer {
public:
  // Vector kernels may read and write this far beyond the bytes that were asked for.
  static constexpr size_t slack = 64;

  // Earlier contents are lost.
  uint8_t *reserve(size_t size) {
    const bool hoarding = capacity_ > keep_at_most && size < capacity_ / 4;
    if (!memory_ || size > capacity_ || hoarding) {
      memory_.reset();
      capacity_ = size + size / 8;
      memory_.reset(static_cast<uint8_t *>(std::malloc(capacity_ + slack)));
      if (!memory_)
        throw std::bad_alloc();
    }
    return memory_.get();
  }

  size_t capacity() const { return capacity_; }

private:
  // One huge photo must not leave every thread holding its size.
  static constexpr size_t keep_at_most = 16 << 20;

  struct Free {
    void operator()(uint8_t *memory) const { std::free(memory); }
  };
  std::unique_ptr<uint8_t, Free> memory_;
  size_t capacity_ = 0;
};

} // namespace tonearm
