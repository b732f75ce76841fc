// Memory for batches and for fetched records. Fresh pages cost more than filling them, so dead
// blocks are reused.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

namespace tonearm {

// There is no lock, which a fork could leave held.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
public:
  ~BlockPool();

  // The block returns to the pool only when the last copy of this pointer has gone.
  std::shared_ptr<uint8_t> take(size_t size);

private:
  struct Block;
  void give_back(Block *block);

  std::array<std::atomic<Block *>, 16> idle_{};
};

} // namespace tonearm
