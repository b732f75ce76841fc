#include "base/blocks.hpp"

#include <cstdlib>
#include <span>
#include <sys/mman.h>

namespace tonearm {

struct BlockPool::Block {
  explicit Block(size_t wanted) : size(wanted) {
    constexpr size_t huge_page = 2 << 20, cache_line = 64;
    if (::posix_memalign(&memory, size >= 2 * huge_page ? huge_page : cache_line, size) != 0)
      throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (size >= 2 * huge_page)
      ::madvise(memory, size, MADV_HUGEPAGE);
#endif
  }
  Block(const Block &) = delete;
  ~Block() { std::free(memory); }

  const size_t size;
  void *memory = nullptr;
};

BlockPool::~BlockPool() {
  for (auto &slot : idle_)
    delete slot.load();
}

std::shared_ptr<uint8_t> BlockPool::take(size_t size) {
  std::unique_ptr<Block> block;
  for (auto &slot : idle_)
    if (block.reset(slot.load() ? slot.exchange(nullptr) : nullptr); block)
      break;
  // A small batch that is kept for long must not pin a large block.
  if (!block || block->size < size || block->size / 2 > size) {
    block.reset();
    block = std::make_unique<Block>(size);
  }
  Block *taken = block.release();
  return {static_cast<uint8_t *>(taken->memory), [pool = weak_from_this(), taken](uint8_t *) {
            if (const auto living = pool.lock())
              living->give_back(taken);
            else
              delete taken;
          }};
}

void BlockPool::give_back(Block *block) {
  // Small batches are dropped several at a time.
  constexpr size_t small_block = 2 << 20, few = 4;
  for (auto &slot : std::span(idle_).first(block->size <= small_block ? idle_.size() : few))
    if (Block *empty = nullptr; !slot.load() && slot.compare_exchange_strong(empty, block))
      return;
  delete block;
}

} // namespace tonearm
