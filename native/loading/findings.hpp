// What the threads have noticed about images that they could read, for Python to warn of.
#pragma once

#include <atomic>

namespace tonearm {

enum class Finding { wide_samples, narrow_samples, fourth_band, unit_floats };

class Findings {
public:
  bool has(Finding finding) const {
    return bits_.load(std::memory_order_relaxed) & bit_of(finding);
  }

  // `is_shown` is no longer called once a record has shown it.
  template <typename Test> void look_for(Finding finding, Test is_shown) {
    if (!has(finding) && is_shown())
      bits_.fetch_or(bit_of(finding), std::memory_order_relaxed);
  }

private:
  static unsigned bit_of(Finding finding) { return 1u << unsigned(finding); }

  std::atomic<unsigned> bits_{0};
};

} // namespace tonearm
