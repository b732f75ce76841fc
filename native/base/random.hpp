// Keyed randomness. Saved loader state depends on every constant here.
#pragma once

#include <cstdint>

namespace tonearm {

// The SplitMix64 finaliser: a bijection in which each input bit moves half the output bits.
constexpr uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

constexpr uint64_t golden_gamma = 0x9E3779B97F4A7C15;

constexpr uint64_t extend_hash(uint64_t hash, uint64_t part) {
  return scramble(scramble(hash + golden_gamma) ^ part);
}

// Parts are chained, not added, so that (seed 1, epoch 0) and (seed 0, epoch 1) are unrelated.
template <typename... Parts> constexpr uint64_t hash_of(Parts... parts) {
  uint64_t hash = 0;
  ((hash = extend_hash(hash, uint64_t(parts))), ...);
  return hash;
}

class Random {
public:
  explicit Random(uint64_t key) : state_(key) {}

  uint64_t bits() { return scramble(state_ += golden_gamma); }
  // In [low, high).
  double uniform(double low = 0, double high = 1) {
    return low + (high - low) * (double(bits() >> 11) * 0x1p-53);
  }
  // Both ends included.
  int integer(int low, int high) { return low + int(bits() % (uint64_t(int64_t(high) - low) + 1)); }

private:
  uint64_t state_;
};

} // namespace tonearm
